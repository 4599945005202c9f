"""The training settings that torchreid lacks. They are config keys under ``haa.``, and keywords of ``HAAEngine``."""

from typing import Literal

from haa_plugin.utils.validation import (
    FrozenConfig,
    HalfOpenUnitFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PathString,
    PositiveFloat,
    Probability,
    Requirement,
    define_field,
)

# Each predicate takes the complete `Settings`.
REQUIRES_GATE = Requirement("a model with an adaptive fusion", lambda settings: settings.has_gate)
REQUIRES_PLUGIN_MODEL = Requirement("a haa-plugin model, not one of torchreid's", lambda settings: settings.options)
_REQUIRES_TWO_STREAMS = Requirement(
    "a model with two streams", lambda settings: settings.options and settings.options.family != "single"
)
_REQUIRES_IDENTITY_SAMPLER = Requirement(
    "a haa-plugin model and a RandomIdentitySampler",
    lambda settings: settings.options and settings.sampler.train_sampler == "RandomIdentitySampler",
)
_REQUIRES_CLOTHING_LOSS = Requirement(
    "the clothing loss", lambda settings: settings.has_gate and settings.haa.weight_clothing
)


class TrainerConfig(FrozenConfig):
    """The stages, extra losses, regularization and precision of a run."""

    apart: Probability = define_field(
        50 / 90, "fraction of the epochs in which two streams train separately", _REQUIRES_TWO_STREAMS
    )
    warmup: Probability = define_field(0.1, "fraction of the run over which the learning rate rises from 1 %")
    weight_clothing: NonNegativeFloat = define_field(1.0, "weight of the black or not-black loss", REQUIRES_GATE)
    clothing_csv: PathString | None = define_field(
        "", "path and clothing columns; overrides the datasets' labels", _REQUIRES_CLOTHING_LOSS
    )
    weight_circle: NonNegativeFloat = define_field(
        0.0, "weight of the circle loss on the retrieval features", REQUIRES_PLUGIN_MODEL
    )
    cosine_margin: HalfOpenUnitFloat = define_field(
        0.0, "if not 0, the identity loss is CosFace with this margin", REQUIRES_PLUGIN_MODEL
    )
    low_light: Probability = define_field(0.0, "probability that a training image is darkened and given noise")
    small_first: Probability = define_field(
        0.0, "progressive resizing: fraction of the epochs at 2/3 of the height and width"
    )
    drop_path: HalfOpenUnitFloat = define_field(
        0.0, "stochastic depth rate of a ViT's last block; lower in earlier blocks", REQUIRES_PLUGIN_MODEL
    )
    frozen_blocks: NonNegativeInt = define_field(0, "number of a ViT's first blocks to freeze", REQUIRES_PLUGIN_MODEL)
    clip_grad: NonNegativeFloat = define_field(0.0, "if not 0, the maximum gradient norm")
    imprint: bool = define_field(
        False, "initialize each identity's classifier to its mean feature; for a trained model", REQUIRES_PLUGIN_MODEL
    )
    lookalikes: NonNegativeInt = define_field(
        0, "hard identity mining: number of nearest identities batched with each one", _REQUIRES_IDENTITY_SAMPLER
    )
    keep_better: bool = define_field(
        False, "also evaluate before training, and restore those weights if their mAP is higher"
    )
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = define_field(
        "auto", "or fp32, bf16, fp16; for `haa test` also int8"
    )
    compile: Literal["auto", "always", "never"] = define_field(
        "auto", "torch.compile: always, never, or auto (long runs on a GPU)"
    )
    checkpoint_minutes: PositiveFloat = define_field(5.0, "maximum time between checkpoints, also within an epoch")
