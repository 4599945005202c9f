"""Saving a model with its config, and loading it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from haa_plugin.checkpoint import download, file_format, pretrained, record
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.models.base import Model
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.factory import build_from_config
from haa_plugin.models.options import Options
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.models.variants import get_default_config
from haa_plugin.models.wrappers import as_model
from haa_plugin.torchreid_compat.api import Checkpoint

_BACKBONE_PREFIX = "stream.backbone."
_REPLACED_PREFIXES = {
    "alignment": "aligner.",
    "joints_weights": "aligner.",
    "hallucinate": "hallucinator.",
    "hallucinator_weights": "hallucinator.",
    "localizer": "localizer.",
    "localizer_weights": "localizer.",
    "fusion": "fusion.",
    "centred": "centring.",
}
"""For each option that replaces a stored submodule, that submodule's state-dict prefix."""


def save_model(model: nn.Module, path: PathLike, **metadata: object) -> None:
    """Write a model's weights and config atomically.

    Args:
        model: A haa-plugin or torchreid model, optionally inside ``DataParallel`` or ``DistributedDataParallel``.
        path: The output file.
        **metadata: Tensors or plain values to store as further entries.

    Raises:
        HAAError: The file cannot be written.
    """
    model = as_model(model)
    file_format.save_checkpoint(path, model.state_dict(), **model.description.to_metadata(), **metadata)


def load_model(source: PathLike, name: str | None = None, **options: object) -> Model:
    """Rebuild a saved model. No pretrained backbone weights are downloaded to initialize it.

    Args:
        source: A path, a URL or the name of a pretrained model.
        name: The model name. Only a torchreid engine's checkpoint of a torchreid model requires it.
        **options: Options that need no retraining, such as ``feature="global"`` or ``alignment="box"``.

    Returns:
        The model, on the CPU and in evaluation mode.

    Raises:
        HAAError: The file is unreadable or holds another model, or an option requires retraining.
    """
    model_file = ModelFile.read(source)
    return model_file.build(model_file.get_config(name), options).eval()


@dataclass(frozen=True)
class ModelFile:
    """A model file or a torchreid engine's checkpoint, read but not yet built."""

    source: PathLike
    checkpoint: Checkpoint

    @classmethod
    def read(cls, source: PathLike) -> "ModelFile":
        """Read ``source``, and raise ``HAAError`` if it is unreadable or holds an auxiliary model."""
        checkpoint = file_format.read_checkpoint(source)
        model_file = cls(source, checkpoint)
        if checkpoint.get("name") and "num_classes" not in checkpoint:
            raise model_file.make_error(f"holds the {checkpoint['name']}, not a re-identification model")
        return model_file

    def make_error(self, cause: object) -> HAAError:
        """Return an error whose message names this file and ``cause``."""
        return HAAError(f"{download.redact_url(self.source)}: {cause}")

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The state dict."""
        return self.checkpoint["state_dict"]

    @property
    def trained_on(self) -> Tensor:
        """The int64 hashes of the model's known training images."""
        hashes = self.checkpoint.get("trained_on")
        return hashes if isinstance(hashes, Tensor) else torch.zeros(0, dtype=torch.long)

    @property
    def name(self) -> str:
        """The model name, or ``""`` for a torchreid engine's checkpoint of a torchreid model."""
        return self._read_stored_config().name

    def matches_name(self, name: str) -> bool:
        """Return whether the file may hold the model ``name``. An unversioned name matches its newest version."""
        return self.name in ("", name, pretrained.resolve_version(name))

    def _read_stored_config(self) -> ModelConfig:
        try:
            if "input_size" in self.checkpoint or record.KEY not in self.state_dict:
                return ModelConfig.from_metadata(self.checkpoint)
            return ModelConfig.from_metadata(record.decode_record(self.state_dict[record.KEY]))
        except HAAError as error:
            raise self.make_error(error) from error

    def get_config(self, name: str | None = None) -> ModelConfig:
        """Return the config of the stored model.

        Args:
            name: The model name, for a file that does not store one.

        Raises:
            HAAError: The stored config is malformed, or ``name`` is missing or differs from the stored name.
        """
        config = self._read_stored_config()
        if name and not self.matches_name(name):
            raise self.make_error(f"these weights belong to {config.name}, not to {name}")
        if not config.name:
            if not name:
                raise self.make_error("this checkpoint stores no model name; give the model's name")
            class_counts = [
                len(weight)
                for key, weight in self.state_dict.items()
                if key.startswith("classifier") and weight.ndim == 2
            ]
            options = get_default_config(name).options
            config = config.replace(name=name, options=options, num_classes=max(class_counts, default=1))
        if "trained_size" not in self.state_dict or self.checkpoint.get("input_size"):
            return config
        try:
            return config.replace(input_size=self.state_dict["trained_size"].tolist())
        except HAAError as error:
            raise self.make_error(error) from error

    def build(self, config: ModelConfig, options: dict[str, object], *, to_train: bool = False) -> Model:
        """Build a model and load the stored weights into it.

        Only classifiers for another number of identities, and submodules that ``options`` replace, are not loaded.

        Args:
            config: The config of the model to build.
            options: Overrides of ``config``'s options.
            to_train: Whether the model will be trained, which permits a new, untrained fusion gate.

        Raises:
            HAAError: An option requires retraining, or the weights do not fit the model.
        """
        original = dict(config.options or {})
        changes_feature = options.get("feature", original.get("feature")) != original.get("feature")
        if original.get("centred") and (to_train or changes_feature):
            options = options | {"centred": False}  # the camera normalization was fitted to other features
        new_config = config.with_options(**options)
        changed = {name for name, value in new_config.options or () if value != original[name]}
        untrained = changed & {"backbone", "backbone_weights"}
        if "fusion" in changed and options["fusion"] in ("adaptive", "visibility") and not to_train:
            untrained.add("fusion")
        if untrained:
            name = min(untrained)
            raise self.make_error(f"{name} cannot change in a trained model, got {options[name]!r}")
        if "alignment" in changed and "none" not in (original["alignment"], options["alignment"]):
            changed.remove("alignment")  # one network serves both methods

        model = build_from_config(new_config, pretrained=False, explicit_options=changed)
        skipped_prefixes = [
            key
            for key, value in model.state_dict().items()
            if key.startswith("classifier") and key in self.state_dict and value.shape != self.state_dict[key].shape
        ]
        skipped_prefixes += [_REPLACED_PREFIXES[name] for name in changed & _REPLACED_PREFIXES.keys()]
        skipped_prefixes += [record.KEY, "trained_size"]
        label = f"{config.name} with another {', '.join(sorted(changed))}" if changed else config.name
        file_format.load_weights(model, self.state_dict, self.source, label, keep=tuple(skipped_prefixes))
        return model

    def has_compatible_backbone(self, target: Options | None) -> bool:
        """Return whether ``target`` is another architecture on the stored backbone.

        MGN never qualifies: it splits its backbone into branches, so it holds no complete one.
        """
        if target is None or (stored := self._read_stored_config().options) is None:
            return False
        if "mgn" in (stored.stream, target.stream):
            return False
        return stored.backbone == target.backbone and (stored.family, stored.stream) != (target.family, target.stream)

    def load_backbone_weights(self, model: Model) -> Model:
        """Load the stored backbone's weights into each backbone of ``model``, and return ``model``."""
        assert isinstance(model, ReIDModel)
        state_dict = {
            key.removeprefix(_BACKBONE_PREFIX): value
            for key, value in self.state_dict.items()
            if key.startswith(_BACKBONE_PREFIX)
        }
        for backbone in model.get_backbones():
            file_format.load_weights(backbone, state_dict, self.source, f"the backbone of {model.description.name}")
        return model
