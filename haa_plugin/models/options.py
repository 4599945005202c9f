"""The options of each architecture. Names and defaults are stored and fingerprinted, so neither may change."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from haa_plugin.errors import HAAError
from haa_plugin.utils.validation import (
    FROM_DIGITS,
    FROM_LIST,
    FrozenConfig,
    OpenUnitFloat,
    PathString,
    Requirement,
    define_field,
)

Pooling = Literal["gap", "gmp", "gem"]
Dimension = Annotated[int, Field(ge=1, le=16384)]
ImageSide = Annotated[int, Field(ge=4, le=4096)]
CropFraction = Annotated[float, Field(gt=0, le=4)]


class Options(FrozenConfig):
    """The options of a single-stream model, which the other architectures extend.

    Options ending in ``_weights`` name files that are read once, when the model is built.
    """

    family: ClassVar[str] = "single"

    backbone: str = define_field("resnet50.tv_in1k", "a timm CNN or transformer, or a torchreid CNN")
    backbone_weights: PathString = define_field("", "a file to use instead of downloading the pretrained weights")
    last_stride: Annotated[Literal[1, 2], FROM_DIGITS] = define_field(
        1,
        "1 or 2, for ResNets",
        Requirement("a stream other than mgn", lambda options: options.stream != "mgn" or options.family == "haa"),
    )
    depth: Annotated[int, Field(ge=0, le=1024)] = define_field(0, "the number of ViT blocks to keep; 0 keeps all")
    adapter_rank: Annotated[int, Field(ge=0, le=1024)] = define_field(
        0, "the LoRA rank; if not 0, a transformer's pretrained weights are frozen"
    )
    stream: Literal["global", "mgn", "pcb", "tokens"] = define_field("global", "global, mgn, pcb or tokens")
    dim: Dimension = define_field(1536, "the dimension of each of the stream's parts")
    global_pooling: Pooling = define_field("gap", "gap, gmp or gem")
    working_size: Annotated[tuple[ImageSide, ImageSide], FROM_LIST] | None = define_field(
        None, "the height and width that the model itself resizes every input to"
    )
    brighten: bool = define_field(False, "automatic exposure")
    alignment: Literal["none", "box", "joints"] = define_field("none", "none, box or joints")
    joints_weights: PathString = define_field(
        "",
        "the weights of a retrained keypoint detector",
        Requirement("an alignment", lambda options: options.alignment != "none"),
    )
    hallucinate: bool = define_field(False, "inpaint the missing parts of the aligned image")
    hallucinator_weights: PathString = define_field(
        "", "the weights of a retrained hallucinator", Requirement("hallucinate", lambda options: options.hallucinate)
    )
    centred: bool = define_field(False, "camera normalization of the feature, which `haa adapt` fits")

    @model_validator(mode="after")
    def _validate_hallucinate(self) -> Self:
        if self.hallucinate and self.alignment == "none":
            raise ValueError("hallucinate needs an alignment: box or joints, got none")
        return self

    def replace(self, **overrides: object) -> Self:
        """Return a copy with some options replaced.

        Args:
            **overrides: The new values by option name.

        Returns:
            The new options.

        Raises:
            HAAError: If an override is unknown, invalid or has no effect.
        """
        options = super().replace(**overrides)
        for name, requirement in options.find_unmet_requirements(options):
            if getattr(options, name) != getattr(self, name):
                raise HAAError(f"{name} has no effect: it requires {requirement.description}")
        return options

    def get_stored_options(self, *, exclude_defaults: bool = False) -> dict[str, object]:
        """Return the options that a model file stores: all except the ``_weights`` paths."""
        values = self.model_dump(exclude_defaults=exclude_defaults)
        return {name: value for name, value in values.items() if not name.endswith("_weights")}

    @property
    def output(self) -> str:
        """The name of the branch that is the model's feature."""
        return "global"


class HAAOptions(Options):
    """The options of HAA: a global stream, a head-shoulder stream and their fusion."""

    family: ClassVar[str] = "haa"

    pooling: Pooling = define_field("gem", "the head-shoulder stream's pooling")
    share_backbone: bool = define_field(False, "the crop goes through the global stream's backbone, not a second one")
    stripe_dim: Dimension = define_field(512, "the dimension of each of the three head-shoulder stripes")
    head_crop: Annotated[tuple[CropFraction, CropFraction], FROM_LIST] = define_field(
        (1.0, 1.0), "the crop's height and width, in fractions of the input's"
    )
    fusion: Literal["adaptive", "visibility", "concat", "fixed"] = define_field(
        "adaptive", "adaptive (by clothing color), visibility (by visible area), fixed or concat"
    )
    head_weight: OpenUnitFloat = define_field(
        0.4,
        "the head-shoulder weight: a gate's initial value, or a fixed fusion's constant",
        Requirement("a fusion other than concat", lambda options: options.fusion != "concat"),
    )
    feature: Literal["fused", "global", "head_shoulder"] = define_field(
        "fused", "the branch that is the model's feature"
    )
    localizer: Literal["hll", "joints", "fixed"] = define_field("hll", "hll, the aligner's joints, or one fixed box")
    localizer_weights: PathString = define_field(
        "",
        "the weights of a retrained localizer",
        Requirement("the hll localizer", lambda options: options.localizer == "hll"),
    )

    @model_validator(mode="after")
    def _validate_localizer(self) -> Self:
        if self.localizer == "joints" and self.alignment == "none":
            raise ValueError("localizer joints needs an alignment: box or joints, got none")
        return self

    @property
    def output(self) -> str:
        return self.feature


class PMNOptions(Options):
    """The options of PMN: one stream on the aligned image and one on the inpainted image."""

    family: ClassVar[str] = "pmn"

    alignment: Literal["none", "box", "joints"] = "box"
    hallucinate: bool = True
    feature: Literal["fused", "aligned", "completed"] = "fused"

    @property
    def output(self) -> str:
        return self.feature


FAMILIES = {options.family: options for options in (Options, HAAOptions, PMNOptions)}
