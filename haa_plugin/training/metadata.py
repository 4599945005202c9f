"""The values that identify a run. They are stored in its checkpoint, and a run resumes only if they are unchanged.

Their keys are part of the file format: one that is renamed silently stops being compared with older checkpoints.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from haa_plugin.checkpoint import download, pretrained
from haa_plugin.config import loader
from haa_plugin.config.schema import Settings
from haa_plugin.config.trainer import TrainerConfig
from haa_plugin.io.files import hash_file
from haa_plugin.models.base import Model
from haa_plugin.models.serialization import ModelFile
from haa_plugin.training.losses.reid import Loss
from haa_plugin.transforms.augmentation import Augmentation

_RESUME_IGNORED_KEYS = {
    "data.root", "data.sources", "data.targets", "haa.layout",  # the images themselves are compared
    "data.save_dir", "data.workers", "train.print_freq", "haa.checkpoint_minutes", "haa.compile", "haa.device",
    "test.batch_size", "test.eval_freq", "test.start_eval", "test.visrank", "test.visrank_topk", "haa.compare_fusion",
    "haa.backend",
}  # fmt: skip
"""The keys that may differ when a run is resumed, because they change neither the model nor its metrics."""


@dataclass(frozen=True)
class RunMetadata:
    """What the caller knows about a run that the trainer cannot derive.

    Attributes:
        resume_values: Plain values that identify the run. They override those of :func:`describe_run`.
        config_text: The text of ``config.yaml``, or ``""`` to write none.
        training_image_hashes: The images that the initial weights were trained on.
        initial_epoch_count: The number of epochs that a resumed checkpoint's run began with.
    """

    resume_values: Mapping[str, object] = field(default_factory=dict)
    config_text: str = ""
    training_image_hashes: Sequence[int] = ()
    initial_epoch_count: int | None = None

    @classmethod
    def from_settings(cls, settings: Settings, checkpoint: ModelFile | None) -> Self:
        """Build the metadata of a run of the resolved ``settings`` that starts from ``checkpoint``, if there is one."""
        values = settings.get_effective_config()
        if checkpoint and (version := pretrained.resolve_version(checkpoint.source)):
            values |= {"model.name": version, "model.load_weights": version}
        for key, value in values.items():
            if key.endswith(("_weights", ".resume")) and download.is_url(str(value)):
                values[key] = download.get_portable_source(str(value))
        config_text = loader.format_yaml(values)
        resume_values = {key: value for key, value in values.items() if key not in _RESUME_IGNORED_KEYS}
        if checkpoint is None:
            return cls(resume_values, config_text)
        path = download.resolve_file(checkpoint.source)
        if path.parent != Path(settings.data.save_dir).expanduser():
            resume_values["starting weights"] = hash_file(path)
        initial_epoch_count = checkpoint.checkpoint.get("first_epochs") if settings.model.resume else None
        return cls(resume_values, config_text, checkpoint.trained_on.tolist(), initial_epoch_count)


def describe_run(
    settings: Settings, model: Model, losses: Sequence[Loss], augmentations: Sequence[Augmentation]
) -> dict[str, object]:
    """Return plain values for a run's model, objective and length, which do not change as the run proceeds."""
    model_config = model.description
    model_values = model_config.to_metadata() | (
        model_config.options.get_stored_options() if model_config.options else {}
    )
    trainer_keys = TrainerConfig.model_fields.keys() - {"clothing_csv", "compile", "checkpoint_minutes"}
    return {
        "engine": "HAAEngine",
        **{f"model's {key}": value for key, value in model_values.items() if key != "options"},
        "margin": settings.loss.triplet.margin,
        "weight_t": settings.loss.triplet_weight,
        "weight_x": settings.loss.identity_weight,
        "label_smooth": settings.loss.softmax.label_smooth,
        **settings.haa.model_dump(include=trainer_keys),
        "seed": settings.train.seed,
        "more losses": [_describe_component(loss) for loss in losses],
        "augmentations": [_describe_component(augmentation) for augmentation in augmentations],
        "epochs": settings.train.max_epoch,
        "fixbase_epoch": settings.train.fixbase_epoch,
        "open_layers": list(settings.train.open_layers) if settings.train.fixbase_epoch else None,
    }


def format_plain_values(values: Mapping[str, object]) -> dict[str, str]:
    """Return the ``repr`` of each public value whose type prints the same in every process."""
    plain_types = bool | int | float | str | tuple | dict
    return {key: repr(value) for key, value in values.items() if isinstance(value, plain_types) and key[0] != "_"}


def _describe_component(component: Loss | Augmentation) -> list[object]:
    attributes = format_plain_values(vars(component))
    attributes.pop("training", None)
    return [component.config_name, attributes]
