"""A model's config: everything besides its weights that is needed to build it. Model files store it."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, InstanceOf

from haa_plugin.errors import HAAError, require_choice
from haa_plugin.models.options import FAMILIES, ImageSide, Options
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD
from haa_plugin.utils.validation import FROM_LIST, FrozenConfig, PositiveFloat, PositiveInt

Mean = Annotated[tuple[float, float, float], FROM_LIST]
Std = Annotated[tuple[PositiveFloat, PositiveFloat, PositiveFloat], FROM_LIST]


class HallucinatorShape(FrozenConfig):
    """The hallucinator's base channel count, residual block count and input (height, width)."""

    width: Annotated[int, Field(ge=1, le=256)]
    blocks: Annotated[int, Field(ge=0, le=64)]
    size: tuple[ImageSide, ImageSide]


class ModelConfig(FrozenConfig):
    """The config of one model.

    Attributes:
        name: The registered name. It is empty for a user's module.
        options: The architecture's options. They are None for torchreid's built-in models and for a user's module.
        num_classes: The number of training identities.
        loss: The torchreid loss that decides what ``forward`` returns in training.
        input_size: The (height, width) of the input.
        normalization: The per-channel mean and standard deviation of the input.
        hallucinator: The hallucinator's dimensions, if the model has one.
    """

    name: str = ""
    options: InstanceOf[Options] | None = None
    num_classes: Annotated[PositiveInt, Field(le=10**7)] = 1
    loss: Literal["softmax", "triplet"] = "softmax"
    input_size: tuple[ImageSide, ImageSide] = (256, 128)
    normalization: tuple[Mean, Std] = (IMAGENET_MEAN, IMAGENET_STD)
    hallucinator: HallucinatorShape | None = None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, object]) -> Self:
        """Read a config from a model file's metadata.

        Args:
            metadata: The serialized config. Other keys are ignored.

        Returns:
            The config.

        Raises:
            HAAError: If a value is invalid, or an option names a weights file.
        """
        values = {key: metadata[key] for key in cls.model_fields if key != "options" and metadata.get(key)}
        if "family" in metadata:
            family = str(metadata["family"])
            require_choice("family of models", family, FAMILIES)
            options = metadata.get("options")
            if not isinstance(options, dict) or any(str(name).endswith("_weights") for name in options):
                raise HAAError(f"options must be a mapping without *_weights keys, got {options!r:.80}")
            values["options"] = FAMILIES[family].from_dict(options)
        return cls.from_dict(values)

    def to_metadata(self) -> dict[str, object]:
        """Serialize the config to the plain values that a model file stores."""
        metadata = self.model_dump(mode="json", exclude={"options"}, exclude_none=True)
        if self.options:
            metadata |= {"family": self.options.family, "options": self.options.get_stored_options()}
        return metadata

    def get_fingerprint_fields(self) -> list[object]:
        """Return the fields that affect the features, which the fingerprint hashes.

        Options at their defaults are omitted, so that adding an option changes no fingerprint.
        """
        options = self.options and [self.options.family, self.options.get_stored_options(exclude_defaults=True)]
        return [options, self.input_size, self.normalization, self.hallucinator and self.hallucinator.size]

    def with_options(self, **overrides: object) -> Self:
        """Return a copy with some of the architecture's options replaced.

        Args:
            **overrides: The new values by option name.

        Returns:
            The new config.

        Raises:
            HAAError: If the model takes no options, or an override is unknown, invalid or has no effect.
        """
        if not overrides:
            return self
        if self.options is None:
            raise HAAError(f"{self.name} is built into torchreid and takes no options, got {', '.join(overrides)}")
        try:
            return self.replace(options=self.options.replace(**overrides))
        except HAAError as error:
            raise HAAError(f"{self.name}: {error}") from error
