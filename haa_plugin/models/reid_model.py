"""The single-stream model and base class of the others: a preprocessor, a stream and the identity classifiers."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.checkpoint import migration, record
from haa_plugin.errors import HAAError
from haa_plugin.layers import pixels
from haa_plugin.layers.camera_normalization import CameraNormalization
from haa_plugin.layers.exposure import AutoExposure
from haa_plugin.layers.heads import build_classifier
from haa_plugin.models.backbones import Backbone
from haa_plugin.models.base import BranchOutput, Model, ModelOutput
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.options import Options
from haa_plugin.models.streams import Encoded, Stream
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.hallucinator import Hallucinator
from haa_plugin.partial.preprocessor import Preprocessor

RUNTIME_OPTIONS = ("brighten", "feature", "head_crop", "head_weight", "working_size")
"""The options that can change after a model is built."""


class ModelComponents(NamedTuple):
    """The constructor arguments that all architectures share."""

    config: ModelConfig
    stream: Stream
    aligner: Aligner | None
    hallucinator: Hallucinator | None
    explicit_options: Collection[str] = ()
    """The names of the options that the user set. Loading a state dict does not override them."""


class EncoderOutput(NamedTuple):
    branches: dict[str, Encoded]
    """By name, with the main branch first."""
    clothing_logits: Tensor | None = None
    """(N, 2) logits of "not in black" and "in black", if the model has an adaptive fusion."""


class ReIDModel(Model):
    """A model with one stream. Subclasses add streams by overriding :meth:`branch_dims` and :meth:`encode`.

    The config is stored in the state dict, so torchreid's loaders either reproduce the features or raise. Submodule
    and buffer names are state-dict keys and are hashed into the fingerprint, so they must not change.

    Args:
        components: The config, the stream and the preprocessing models.
    """

    trained_size: Tensor
    record: Tensor

    def __init__(self, components: ModelComponents) -> None:
        super().__init__()
        self.exposure = AutoExposure()
        self.aligner = components.aligner
        self.hallucinator = components.hallucinator
        self.stream = components.stream
        self.classifier = nn.ModuleDict()
        self.centring: CameraNormalization | None = None
        self._config = components.config
        self._explicit_options = frozenset(components.explicit_options)
        self.register_buffer("trained_size", torch.tensor(self._config.input_size))
        self.register_buffer(record.KEY, record.encode_record(self._config.to_metadata()))
        self.register_load_state_dict_pre_hook(_validate_stored_config)
        self.register_load_state_dict_post_hook(_apply_stored_config)

    @property
    def description(self) -> ModelConfig:
        return self._config.replace(input_size=self.trained_size.tolist())

    def set_config(self, config: ModelConfig) -> None:
        mean, std = config.normalization
        if not pixels.is_imagenet(mean, std):
            options = cast(Options, config.options)
            if options.brighten or options.alignment != "none" or options.family == "haa":
                raise HAAError(
                    "this model's auxiliary models and automatic exposure require ImageNet's norm_mean and norm_std, "
                    f"got {mean} and {std}"
                )
            for backbone in self.get_backbones():
                backbone.disable_renormalization()
        self._config = config
        self.trained_size.copy_(torch.tensor(config.input_size))
        self.record.copy_(record.encode_record(config.to_metadata()))

    @property
    def options(self) -> Options:
        return cast(Options, self._config.options)

    @property
    def loss(self) -> str:
        """``softmax`` or ``triplet``: which of torchreid's engines ``forward`` serves in training mode."""
        return self._config.loss

    @property
    def preprocessor(self) -> Preprocessor:
        exposure = self.exposure if self.options.brighten else None
        size = self.options.working_size
        if size and self.training and self.is_low_resolution:
            size = pixels.get_reduced_size(size)
        return Preprocessor(exposure, self.aligner, self.hallucinator, size)

    def get_backbones(self) -> list[Backbone]:
        """Return each distinct backbone of the model."""
        return [module for module in self.modules() if isinstance(module, Backbone)]

    def branch_dims(self) -> dict[str, Sequence[int]]:
        """Return, by branch name, the input size of each of the branch's classifiers."""
        return {"global": self.stream.dims}

    def reset_classifier(self, num_classes: int, loss: str) -> None:
        """Replace all classifiers with new ones for ``num_classes`` identities, and set torchreid's ``loss``."""
        self.set_config(self.description.replace(num_classes=num_classes, loss=loss))
        for name, dims in self.branch_dims().items():  # a submodule named "global" would break torch.fx
            self.classifier[f"of_{name}"] = nn.ModuleList(build_classifier(dim, num_classes) for dim in dims)

    def encode(self, images: Tensor, *, joined: bool = True) -> EncoderOutput:
        """Compute each branch's vectors.

        Args:
            images: Normalized (N, 3, H, W) images of any size.
            joined: False in the separate stage, which omits the fused branch.
        """
        return EncoderOutput({"global": self.stream(self.preprocessor(images).image)})

    def compute_maps(self, images: Tensor) -> Tensor:
        """Compute the first stream's (N, C, H, W) feature maps."""
        return self.stream.compute_maps(self.preprocessor(images).image)

    def compute_features(self, images: Tensor) -> dict[str, Tensor]:
        features = {name: F.normalize(branch.feature) for name, branch in self.encode(images).branches.items()}
        feature = features.pop(self.options.output)
        return {"feature": self.centring(feature) if self.centring else feature, **features}

    def compute_outputs(self, images: Tensor, *, joined: bool = True) -> ModelOutput:
        encoder_output = self.encode(images, joined=joined)
        branches = {}
        for name, branch in encoder_output.branches.items():
            classifiers = cast(Sequence[nn.Linear], self.classifier[f"of_{name}"])
            heads = list(zip(classifiers, branch.identity, strict=True))
            branches[name] = BranchOutput(branch.metric, branch.feature, heads)
        return ModelOutput(branches, encoder_output.clothing_logits)

    def forward(
        self, images: Tensor, return_featuremaps: bool = False
    ) -> Tensor | list[Tensor] | tuple[list[Tensor], list[Tensor]]:
        """Run the model by torchreid's contract.

        Args:
            images: Normalized (N, 3, H, W) images of any size.
            return_featuremaps: Whether to return (N, C, H, W) feature maps, for torchreid's activation map tool.

        Returns:
            In evaluation mode, (N, D) L2-normalized features. In training mode, a list of (N, num_classes) logits,
            paired with a list of features if ``loss`` is ``triplet``.
        """
        if return_featuremaps:
            return self.compute_maps(images).contiguous()
        if not self.training:
            return self.compute_features(images)["feature"]
        branches = self.compute_outputs(images).branches.values()
        logits = [head_logits for branch in branches for head_logits in branch.logits()]
        metric_features = [features for branch in branches for features in branch.metric]
        # As a decorator, this would import the compiler in every command, which takes seconds.
        torch.compiler.disable(self._record_size_on_backward)(images, [logits[0], metric_features[0]])
        return logits if self.loss == "softmax" else (logits, metric_features)

    def _record_size_on_backward(self, images: Tensor, outputs: list[Tensor]) -> None:
        """Set ``trained_size`` from the batches that get gradients, since torchreid's engines never pass a size."""
        trained_size = self.trained_size
        height, width = images.shape[2:]

        def record_size(_: Tensor) -> None:
            trained_size[0] = height
            trained_size[1] = width

        for output in outputs:
            if output.requires_grad:
                output.register_hook(record_size)


def _get_architecture_values(config: ModelConfig) -> dict[str, object]:
    options = cast(Options, config.options)
    values = {"family": options.family, **options.get_stored_options(), "hallucinator": config.hallucinator}
    values["backbone"] = options.backbone.partition(".")[0]  # timm's pretrained tag does not affect the architecture
    return {name: value for name, value in values.items() if name not in RUNTIME_OPTIONS}


def _validate_stored_config(model: ReIDModel, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Before any weight is loaded, reject a state dict of another architecture."""
    state_dict |= migration.build_missing_entries(state_dict, {})
    if prefix + record.KEY not in state_dict:
        return
    stored_config = ModelConfig.from_metadata(record.decode_record(state_dict[prefix + record.KEY]))
    if not stored_config.options:
        return
    current_values = _get_architecture_values(model.description)
    for name, stored_value in _get_architecture_values(stored_config).items():
        if stored_value != current_values.get(name):
            raise HAAError(
                f"these weights were trained with {name} {stored_value!r}, but the model has "
                f"{current_values.get(name)!r}. Use haa_plugin.load_model, or register their options with "
                "haa_plugin.register_model"
            )


def _apply_stored_config(model: ReIDModel, _: object) -> None:
    """After loading, adopt the stored normalization and those runtime options that the user did not set."""
    stored_config = ModelConfig.from_metadata(record.decode_record(model.record))
    config = model.description
    if stored_config.options:
        names = set(RUNTIME_OPTIONS) - model._explicit_options
        stored_values = {name: value for name, value in stored_config.options if name in names}
        options = model.options.from_dict(dict(model.options) | stored_values)
        config = config.replace(options=options, normalization=stored_config.normalization)
    model.set_config(config)
