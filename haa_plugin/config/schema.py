"""Every key of ``haa train`` and ``haa test``, with its default, range and description.

All sections but ``haa`` are torchreid's, with its defaults.
"""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf
from pydantic.fields import FieldInfo

from haa_plugin.config.trainer import REQUIRES_GATE, REQUIRES_PLUGIN_MODEL, TrainerConfig
from haa_plugin.datasets.registry import has_builtin_reader
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.evaluation.scoring import EvaluationConfig, RankingConfig
from haa_plugin.models.config import Mean, Std
from haa_plugin.models.options import FAMILIES, HAAOptions, ImageSide, Options
from haa_plugin.torchreid_compat import api
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD
from haa_plugin.utils.validation import (
    FrozenConfig,
    HalfOpenUnitFloat,
    Items,
    NonNegativeFloat,
    NonNegativeInt,
    OpenUnitFloat,
    PathString,
    PositiveFloat,
    PositiveInt,
    Probability,
    Requirement,
    define_field,
    validate_field,
)

FlatConfig = dict[str, Any]
"""Values by dotted key, such as ``train.lr``."""

NameOrPath = Annotated[PathString, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Transform = Annotated[
    Literal["random_flip", "random_crop", "random_patch", "color_jitter", "random_erase"],
    BeforeValidator(lambda value: str(value).lower()),
]
Sampler = Literal[
    "RandomSampler", "RandomIdentitySampler", "SequentialSampler", "RandomDomainSampler", "RandomDatasetSampler"
]


def _require_value(key: str, *values: str) -> Requirement:
    return Requirement(f"{key} {' or '.join(values)}", lambda settings: settings[key] in values)


def _require_enabled(key: str) -> Requirement:
    return Requirement(key, lambda settings: settings[key])


_UNSUPPORTED = Requirement("an engine that trains on unlabeled targets, which haa-plugin's does not", lambda _: False)
_MARKET_TARGET = Requirement(
    "the dataset market1501 as a target", lambda settings: "market1501" in settings.data.targets
)
_CUHK03 = Requirement("the dataset cuhk03", lambda settings: "cuhk03" in settings.dataset_names)
_VIDEO = _require_value("data.type", "video")
_STEPS = _require_value("train.lr_scheduler", "single_step", "multi_step")
_TRIPLET = _require_value("loss.name", "triplet")
_SGD = _require_value("train.optim", "sgd")
_ADAM = _require_value("train.optim", "adam", "amsgrad", "adamw", "muon", "radam")


class ModelSection(FrozenConfig):
    name: str = define_field("haa_resnet50", "see `haa info`; with load_weights or resume, that file's")
    pretrained: bool = define_field(True, "initialize the backbone with its pretrained weights")
    load_weights: PathString = define_field("", "a trained model to fine-tune; for `haa test`, the model to evaluate")
    resume: PathString = define_field("", "a checkpoint from another directory or from a torchreid engine")


class DataSection(FrozenConfig):
    type: Literal["image", "video"] = define_field("image", "or video: train and evaluate on tracklets")
    root: NameOrPath = define_field("", "default: $HAA_DATA, or else reid-data")
    sources: Items[NameOrPath] = define_field(("market1501",), "registered names, directories or CSV files")
    targets: Items[NameOrPath] = define_field(
        (), "default: the sources; `hard` stands for all the corrupted-query protocols"
    )
    workers: NonNegativeInt = define_field(4, "threads that decode training images, or processes of torchreid's loader")
    split_id: NonNegativeInt = define_field(
        0,
        "index of the split to use",
        Requirement(
            "one of torchreid's datasets that has several splits", lambda settings: settings.has_torchreid_dataset
        ),
    )
    height: ImageSide = define_field(256, "with load_weights or resume, that file's")
    width: ImageSide = define_field(128, "with load_weights or resume, that file's")
    combineall: bool = define_field(False, "also train on the sources' test identities")
    transforms: Items[Transform] = define_field(
        ("random_flip",), "also: random_crop, random_patch, color_jitter, random_erase"
    )
    k_tfm: PositiveInt = define_field(
        1, "augmented copies of each image in a batch", _require_value("data.type", "image")
    )
    norm_mean: Mean = define_field(IMAGENET_MEAN, "any other value replaces the backbone's own normalization")
    norm_std: Std = define_field(IMAGENET_STD, "as norm_mean")
    save_dir: NameOrPath = define_field("", "default: log/<model>-<sources>")
    load_train_targets: bool = define_field(False, "not supported", _UNSUPPORTED)


class MarketSection(FrozenConfig):
    use_500k_distractors: bool = define_field(
        False, "add the distractors in its images/ to the gallery", _MARKET_TARGET
    )


class Cuhk03Section(FrozenConfig):
    labeled_images: bool = define_field(False, "labeled instead of detected boxes", _CUHK03)
    classic_split: bool = define_field(False, "the classic instead of the new protocol", _CUHK03)
    use_metric_cuhk03: bool = define_field(False, "single-shot CMC, on any dataset")


class SamplerSection(FrozenConfig):
    train_sampler: Sampler = define_field("RandomSampler", "any of torchreid's")
    train_sampler_t: Sampler = define_field("RandomSampler", "not supported", _UNSUPPORTED)
    num_instances: PositiveInt = define_field(
        4, "images per identity", _require_value("sampler.train_sampler", "RandomIdentitySampler")
    )
    num_cams: NonNegativeInt = define_field(
        1, "cameras per batch", _require_value("sampler.train_sampler", "RandomDomainSampler")
    )
    num_datasets: NonNegativeInt = define_field(
        1, "sources per batch", _require_value("sampler.train_sampler", "RandomDatasetSampler")
    )


class VideoSection(FrozenConfig):
    seq_len: PositiveInt = define_field(15, "frames per tracklet", _VIDEO)
    sample_method: Literal["evenly", "random"] = define_field("evenly", "or random, in training", _VIDEO)
    pooling_method: Literal["avg"] = define_field("avg", "always a mean, weighted by how well the frames agree", _VIDEO)


class TrainSection(FrozenConfig):
    optim: Literal["adam", "amsgrad", "sgd", "rmsprop", "radam", "adamw", "muon"] = define_field(
        "adam",
        "also: amsgrad, sgd, rmsprop, radam, and haa-plugin's adamw and muon, which do not decay norms and biases",
    )
    lr: PositiveFloat = define_field(0.0003, "the learning rate")
    weight_decay: NonNegativeFloat = define_field(0.0005, "as the optimizer defines it")
    max_epoch: PositiveInt = define_field(60, "increase it to extend a finished run")
    start_epoch: NonNegativeInt = define_field(
        0, "number of epochs to skip", Requirement("no model.resume", lambda settings: not settings.model.resume)
    )
    batch_size: PositiveInt = define_field(32, "total over all processes")
    fixbase_epoch: NonNegativeInt = define_field(0, "epochs in which only open_layers are trained")
    open_layers: Items[NameOrPath] = define_field(
        ("classifier",), "direct children of the model", _require_enabled("train.fixbase_epoch")
    )
    staged_lr: bool = define_field(False, "train all but new_layers at base_lr_mult")
    new_layers: Items[NameOrPath] = define_field(
        ("classifier",), "direct children of the model", _require_enabled("train.staged_lr")
    )
    base_lr_mult: NonNegativeFloat = define_field(0.1, "relative to lr", _require_enabled("train.staged_lr"))
    lr_scheduler: Literal["single_step", "multi_step", "cosine", "smooth_cosine", "piecewise"] = define_field(
        "single_step", "also: multi_step, cosine, and haa-plugin's smooth_cosine (updated every step) and piecewise"
    )
    stepsize: Annotated[Items[PositiveInt], Field(min_length=1)] = define_field(
        (20,), "epochs at which the learning rate decays", _STEPS
    )
    gamma: NonNegativeFloat = define_field(0.1, "the decay factor", _STEPS)
    print_freq: PositiveInt = define_field(20, "steps between loss checks and TensorBoard points")
    seed: NonNegativeInt = define_field(1, "seed of every random generator")


class SgdSection(FrozenConfig):
    momentum: HalfOpenUnitFloat = define_field(0.9, "also for rmsprop", _require_value("train.optim", "sgd", "rmsprop"))
    dampening: Probability = define_field(0.0, "dampening of the momentum", _SGD)
    nesterov: bool = define_field(False, "Nesterov's momentum", _SGD)


class RmspropSection(FrozenConfig):
    alpha: HalfOpenUnitFloat = define_field(
        0.99, "decay rate of the mean squared gradient", _require_value("train.optim", "rmsprop")
    )


class AdamSection(FrozenConfig):
    beta1: HalfOpenUnitFloat = define_field(0.9, "decay rate of the mean gradient", _ADAM)
    beta2: HalfOpenUnitFloat = define_field(0.999, "decay rate of the mean squared gradient", _ADAM)


class SoftmaxSection(FrozenConfig):
    label_smooth: bool = define_field(
        True, "label smoothing of 0.1", Requirement("an identity loss", lambda settings: settings.loss.identity_weight)
    )


class TripletSection(FrozenConfig):
    margin: NonNegativeFloat = define_field(
        0.3, "margin of the triplet loss", Requirement("a triplet loss", lambda settings: settings.loss.triplet_weight)
    )
    weight_t: NonNegativeFloat = define_field(1.0, "weight of the triplet loss", _TRIPLET)
    weight_x: NonNegativeFloat = define_field(0.0, "weight of the identity loss", _TRIPLET)


class LossSection(FrozenConfig):
    name: Literal["softmax", "triplet"] = define_field("softmax", "or triplet")
    softmax: SoftmaxSection = Field(default_factory=SoftmaxSection)
    triplet: TripletSection = Field(default_factory=TripletSection)

    @property
    def triplet_weight(self) -> float:
        """The effective weight of the triplet loss."""
        return self.triplet.weight_t if self.name == "triplet" else 0.0

    @property
    def identity_weight(self) -> float:
        """The effective weight of the identity loss."""
        return self.triplet.weight_x if self.name == "triplet" else 1.0


class TestSection(RankingConfig):
    batch_size: PositiveInt = define_field(100, "maximum batch size of feature extraction")
    evaluate: bool = define_field(False, "makes `haa train` act as `haa test`")
    eval_freq: int = define_field(-1, "if positive, epochs between intermediate evaluations")
    start_eval: NonNegativeInt = define_field(
        0,
        "first epoch of intermediate evaluation",
        Requirement("test.eval_freq", lambda settings: settings.test.eval_freq > 0),
    )
    visrank: bool = define_field(False, "draw each query with its matches")
    visrank_topk: PositiveInt = define_field(10, "matches drawn per query", _require_enabled("test.visrank"))


class HaaSection(TrainerConfig):
    backbone_lr_mult: NonNegativeFloat = define_field(
        1.0, "the pretrained layers' learning rate, relative to train.lr", REQUIRES_PLUGIN_MODEL
    )
    layer_decay: Annotated[float, Field(gt=0, le=1)] = define_field(
        1.0, "layer-wise learning rate decay of the backbone", REQUIRES_PLUGIN_MODEL
    )
    gate_lr: NonNegativeFloat = define_field(0.0, "the learning rate of HAA's gate; 0 for train.lr", REQUIRES_GATE)
    lr_factors: Items[tuple[Probability, NonNegativeFloat]] = define_field(
        (), "[fraction of the run, factor from then on] pairs", _require_value("train.lr_scheduler", "piecewise")
    )
    losses: Items[str | dict[str, object]] = define_field((), "extra losses, each a name or {name: ..., weight: ...}")
    augmentations: Items[str | dict[str, object]] = define_field(
        (), "batch augmentations, each a name or {name: ..., share: ...}"
    )
    device: Literal["auto", "cpu", "cuda"] = define_field("auto", "or cpu, cuda")
    backend: Literal["auto", "torch", "onnxruntime", "openvino"] = define_field(
        "auto", "for `haa test`: or torch, onnxruntime, openvino"
    )
    layout: str = define_field(
        "",
        "path pattern of a dataset directory, such as {camera}/{person}/*",
        Requirement("a directory as a dataset", lambda settings: settings.has_directory_dataset),
    )
    holdout: NonNegativeInt = define_field(
        0, "evaluate on this many held-out training identities instead of the test set"
    )
    compare_fusion: Items[OpenUnitFloat] = define_field(
        (),
        "also evaluate HAA at these fixed head-shoulder weights, and report the gate's mean",
        Requirement("HAA's fused feature", lambda settings: settings.has_fused_feature),
    )


OPTION_KEYS = {f"haa.{name}" for family in FAMILIES.values() for name in family.model_fields} - {"haa.centred"}
"""The keys that set an architecture option. Only the model's own config can validate their values."""


class Settings(FrozenConfig):
    """A resolved config: one section per key prefix, and the architecture that they select."""

    model: ModelSection = Field(default_factory=ModelSection)
    data: DataSection = Field(default_factory=DataSection)
    market1501: MarketSection = Field(default_factory=MarketSection)
    cuhk03: Cuhk03Section = Field(default_factory=Cuhk03Section)
    sampler: SamplerSection = Field(default_factory=SamplerSection)
    video: VideoSection = Field(default_factory=VideoSection)
    train: TrainSection = Field(default_factory=TrainSection)
    sgd: SgdSection = Field(default_factory=SgdSection)
    rmsprop: RmspropSection = Field(default_factory=RmspropSection)
    adam: AdamSection = Field(default_factory=AdamSection)
    loss: LossSection = Field(default_factory=LossSection)
    test: TestSection = Field(default_factory=TestSection)
    haa: HaaSection = Field(default_factory=HaaSection)
    options: InstanceOf[Options] | None = None
    """The model's architecture options, with ``model_overrides`` applied. torchreid's own models have none."""
    model_overrides: dict[str, object] = Field(default_factory=dict)
    """The architecture options that were set as keys under ``haa.``."""
    data_dependent_keys: frozenset[str] = frozenset()
    """The keys that were not set and whose defaults depend on the datasets: see ``resolver.apply_dataset_defaults``."""

    @classmethod
    def from_flat(
        cls, values: FlatConfig, options: Options | None = None, data_dependent_keys: frozenset[str] = frozenset()
    ) -> Self:
        """Build the sections from values by dotted key. The other arguments are the fields of the same names."""
        sections = unflatten_config({key: value for key, value in values.items() if key not in OPTION_KEYS})
        derived = {
            "options": options,
            "model_overrides": get_model_overrides(values),
            "data_dependent_keys": data_dependent_keys,
        }
        return cls.from_dict(sections | derived)

    def __getitem__(self, key: str) -> Any:
        value = self
        for name in key.split("."):
            value = getattr(value, name)
        return value

    def with_values(self, values: FlatConfig) -> Self:
        """Return a copy with new ``values`` for keys of the form ``section.name``. Nothing is resolved again."""
        sections = {name: self[name].replace(**changes) for name, changes in unflatten_config(values).items()}
        return self.model_copy(update=sections)

    def to_flat_config(self) -> FlatConfig:
        """Return every key with its value, as YAML and JSON hold it."""
        options = dict(self.options) if self.options else self.model_overrides
        values = {key: self[key] for key in KEYS}
        return to_json_types(values | {f"haa.{name}": options[name] for name in self.model_overrides})

    def find_unused_keys(self) -> dict[str, Requirement]:
        """Return the keys that have no effect under these settings, each with its unmet requirement."""
        return {
            f"{prefix}{name}": requirement
            for prefix, section in _iterate_sections(self)
            for name, requirement in section.find_unmet_requirements(self)
        }

    def get_effective_config(self) -> FlatConfig:
        """Return the keys that take effect, with their values as a run records them."""
        unused_keys = self.find_unused_keys()
        return {key: value for key, value in self.to_flat_config().items() if key not in unused_keys}

    @property
    def evaluation_config(self) -> EvaluationConfig:
        """How the targets are evaluated."""
        ranking = self.test.model_dump(include=set(RankingConfig.model_fields))
        if self.is_video:
            ranking |= {"tracklets": True, "most_frames": self.video.seq_len}
        return EvaluationConfig(
            **ranking, use_metric_cuhk03=self.cuhk03.use_metric_cuhk03, compare_fusion=self.haa.compare_fusion
        )

    @property
    def dataset_names(self) -> tuple[str, ...]:
        return (*self.data.sources, *self.data.targets)

    @property
    def is_video(self) -> bool:
        return self.data.type == "video"

    @property
    def has_gate(self) -> bool:
        return isinstance(self.options, HAAOptions) and self.options.fusion == "adaptive"

    @property
    def has_fused_feature(self) -> bool:
        return isinstance(self.options, HAAOptions) and self.options.feature == "fused"

    @property
    def has_directory_dataset(self) -> bool:
        return any(name not in api.DATASETS and os.path.isdir(os.path.expanduser(name)) for name in self.dataset_names)

    @property
    def has_torchreid_dataset(self) -> bool:
        registered = api.DATASETS | api.VIDEO_DATASETS
        return any(name in registered and not has_builtin_reader(name) for name in self.dataset_names)


def _iterate_sections(parent: FrozenConfig, prefix: str = "") -> Iterator[tuple[str, FrozenConfig]]:
    for name, value in parent:
        if isinstance(value, FrozenConfig) and not isinstance(value, Options):
            yield f"{prefix}{name}.", value
            yield from _iterate_sections(value, f"{prefix}{name}.")


def _iterate_fields(section: type[FrozenConfig], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, FrozenConfig):
            yield from _iterate_fields(field.annotation, f"{prefix}{name}.")
        elif prefix:
            yield f"{prefix}{name}", field


KEYS = dict(_iterate_fields(Settings))
"""The declaration of each key, other than ``OPTION_KEYS``."""
DEFAULTS: FlatConfig = {key: field.default for key, field in KEYS.items()}


def parse_values(values: Mapping[str, object], origin: object = "") -> FlatConfig:
    """Validate values one key at a time, and convert them to their declared types.

    Args:
        values: Values by dotted key. They may be command-line strings.
        origin: Their source, such as a path, for the error message.

    Returns:
        The converted values. Those of ``OPTION_KEYS`` are unchanged.

    Raises:
        HAAError: If a key is unknown or a value is invalid.
    """
    try:
        for key in values:
            require_choice("key", key, KEYS.keys() | OPTION_KEYS)
        return {key: validate_field(key, KEYS[key], value) if key in KEYS else value for key, value in values.items()}
    except HAAError as error:
        if not origin:
            raise
        raise HAAError(f"{origin}: {error}") from None


def get_model_overrides(values: FlatConfig) -> dict[str, object]:
    """Return the architecture options among ``values``, without their ``haa.`` prefix."""
    return {key.removeprefix("haa."): value for key, value in values.items() if key in OPTION_KEYS}


def to_json_types(values: FlatConfig) -> FlatConfig:
    """Return ``values`` with tuples as lists and paths as strings."""
    return json.loads(json.dumps(values, default=str))


def flatten_config(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted key and the value of each leaf of ``tree`` that is not None."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def unflatten_config(values: Mapping[str, object]) -> dict[str, Any]:
    """Return values by dotted key as nested sections."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".")
        section = tree
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    return tree
