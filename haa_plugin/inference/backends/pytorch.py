"""The torch backend."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin.inference.backends.base import Backend
from haa_plugin.inference.backends.model_info import ModelInfo
from haa_plugin.inference.fuse_conv_bn import fuse_conv_bn
from haa_plugin.io.files import PathLike
from haa_plugin.layers.attention import HAN
from haa_plugin.models.base import Model
from haa_plugin.models.serialization import ModelFile
from haa_plugin.models.wrappers import as_model
from haa_plugin.utils.device import select_memory_format
from haa_plugin.utils.precision import DTYPES, autocast, select_dtype

_INT8_VALIDATED_KEY = "eight_bits"
"""The model file's key for the fingerprint of the features whose int8 accuracy was validated."""


class LoadedModel(NamedTuple):
    """A torch model, its metadata, and whether int8 was validated for it."""

    model: Model
    model_info: ModelInfo
    is_int8_validated: bool


def load_torch_model(source: nn.Module | PathLike, name: str | None, input_size: tuple[int, int] | None) -> LoadedModel:
    """Load a weights file, or wrap a module without changing it.

    Args:
        source: A module or a weights source.
        name: The model's name, for a checkpoint that does not store it.
        input_size: The (height, width) that the model is used with. Defaults to the model's own.

    Returns:
        The model and its metadata.

    Raises:
        HAAError: If ``source`` is not a valid weights file.
    """
    if isinstance(source, nn.Module):
        model = as_model(source)
        return LoadedModel(model, ModelInfo.from_model(model, input_size), False)
    file = ModelFile.read(source)
    model = file.build(file.get_config(name), {})
    model_info = ModelInfo.from_model(model, input_size, file.checkpoint.get("calibration"))
    return LoadedModel(model, model_info, file.checkpoint.get(_INT8_VALIDATED_KEY) == model_info.fingerprint)


class TorchBackend(Backend):
    """Runs a copy of a model that is optimized for inference.

    Args:
        model: The model, which is not changed.
        model_info: Its metadata.
        device: The device to run on.
        precision: ``auto``, ``fp32``, ``bf16`` or ``fp16``.

    Raises:
        HAAError: If the model cannot take its input size.
    """

    name = "torch"

    def __init__(self, model: Model, model_info: ModelInfo, device: torch.device, precision: str) -> None:
        self.model_info = model_info
        self.device = device
        self.device_type = device.type
        self.dtype = select_dtype(precision, device)
        self.precision = next(name for name, dtype in DTYPES.items() if dtype == self.dtype)
        sample = torch.zeros(2, 3, *model_info.config.input_size)
        self.model = fuse_conv_bn(model, sample).to(device)
        self.memory_format = select_memory_format(self.model, sample.to(device))
        # Cast the weights once here, so that autocast does not cast them in every call.
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(self.dtype)
            elif isinstance(layer, HAN):
                nn.ModuleList([layer.squeeze, layer.excite]).to(self.dtype)

    def autocast(self) -> torch.autocast:
        """Return the context in which ``self.model`` must be called."""
        return autocast(self.device, self.dtype)

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        """Compute (N, D) features by branch from normalized (N, 3, H, W) images, and leave them on the device."""
        with self.autocast():
            return self.model.compute_features(images.to(self.device).contiguous(memory_format=self.memory_format))

    def compute_features(self, images: np.ndarray) -> dict[str, np.ndarray]:
        with torch.no_grad():
            branches = self(torch.from_numpy(images))
        return {name: features.float().cpu().numpy() for name, features in branches.items()}
