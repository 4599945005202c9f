"""A model's metadata, which is the same in every backend and precision."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from haa_plugin.checkpoint.fingerprint import Fingerprint
from haa_plugin.models.config import ModelConfig

if TYPE_CHECKING:
    from haa_plugin.models.base import Model


@dataclass(frozen=True)
class ModelInfo:
    """Everything that is known about a model besides its weights.

    Attributes:
        description: The model's config, at the input size that it is used with.
        model_fingerprint: Identifies the feature space.
        calibration: The calibration that the weights file or the export embeds, if any.
    """

    config: ModelConfig
    model_fingerprint: Fingerprint
    calibration: Mapping[str, Any] | None = None

    @property
    def fingerprint(self) -> str:
        return self.model_fingerprint.value

    @classmethod
    def from_model(cls, model: "Model", input_size: tuple[int, int] | None = None, calibration: object = None) -> Self:
        """Describe a torch model.

        Args:
            model: The model.
            input_size: The (height, width) that it is used with. Defaults to the model's own.
            calibration: The calibration in its weights file. It is dropped if it has another fingerprint.

        Returns:
            The metadata.
        """
        from haa_plugin.models.fingerprint import compute_fingerprint

        config = model.description.replace(input_size=input_size or model.input_size)
        fingerprint = compute_fingerprint(model, config)
        if isinstance(calibration, dict) and calibration.get("fingerprint") == fingerprint.value:
            return cls(config, fingerprint, calibration)
        return cls(config, fingerprint)

    def to_dict(self) -> dict[str, object]:
        """Return all fields as JSON values."""
        return {
            "config": self.config.to_metadata(),
            "fingerprint": self.model_fingerprint.to_metadata(),
            "calibration": self.calibration,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Invert :meth:`to_dict`."""
        fingerprint = Fingerprint.from_metadata(values["fingerprint"])
        return cls(ModelConfig.from_metadata(values["config"]), fingerprint, values["calibration"])

    def to_onnx_metadata(self) -> dict[str, str]:
        """Return the ``metadata_props`` of an export. They omit the architecture, which the graph fixes."""
        mean, std = self.config.normalization
        values = {"input_size": self.config.input_size, "mean": mean, "std": std, "calibration": self.calibration}
        metadata = {key: json.dumps(value) for key, value in values.items()}
        return metadata | {"name": self.config.name} | self.model_fingerprint.to_metadata()

    @classmethod
    def from_onnx_metadata(cls, metadata: Mapping[str, str]) -> Self:
        """Invert :meth:`to_onnx_metadata`.

        Raises:
            KeyError: If a key is missing.
            ValueError: If a value is malformed.
        """
        input_size, mean, std = (json.loads(metadata[key]) for key in ("input_size", "mean", "std"))
        config = ModelConfig.from_dict(
            {"name": metadata["name"], "input_size": input_size, "normalization": (mean, std)}
        )
        return cls(config, Fingerprint.from_metadata(metadata), json.loads(metadata.get("calibration", "null")))
