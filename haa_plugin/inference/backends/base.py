"""The interface between an extractor and the runtime that computes its features."""

from abc import ABC, abstractmethod

import numpy as np

from haa_plugin.inference.backends.model_info import ModelInfo


class Backend(ABC):
    """A model in one runtime and one precision. Every backend can be pickled.

    Attributes:
        name: ``torch``, ``onnxruntime`` or ``openvino``.
        precision: The precision that the model actually runs in.
        identity: The model's metadata.
        source: A portable weights source that loads the same model, or None for an ``nn.Module``.
        device_type: The type of the device that computes, such as ``cpu`` or ``cuda``.
    """

    name: str
    precision: str
    model_info: ModelInfo
    source: str | None = None
    device_type: str = "cpu"

    @abstractmethod
    def compute_features(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Compute the features of one batch.

        Args:
            images: Normalized float32 images of shape (N, 3, H, W), with N >= 1 and any strides.

        Returns:
            Float32 arrays of shape (N, D): ``feature``, and the model's other branches by name.
        """
