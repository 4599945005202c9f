"""Feature extraction from images and video frames. With a converted backend, only tensor results import torch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from haa_plugin.checkpoint import pretrained
from haa_plugin.errors import HAAError
from haa_plugin.inference.backends.factory import create_backend
from haa_plugin.inference.deep_sort_patch import register_deep_sort_patch
from haa_plugin.inference.frames import crop_detections
from haa_plugin.inference.pooling import pool_features
from haa_plugin.inference.reader import BatchReader, Images
from haa_plugin.io.files import PathLike
from haa_plugin.models.config import ModelConfig
from haa_plugin.utils.constants import Size
from haa_plugin.utils.provenance import record_features
from haa_plugin.utils.threads import register_fork_handler

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

    from haa_plugin.inference.backends.pytorch import TorchBackend

MAX_PENDING_BATCHES = 32
"""The number of batches whose features stay on the GPU before the host synchronizes with it."""
GPU_BATCH_SIZE = 128
CPU_BATCH_PIXEL_COUNT = 400_000
"""A CPU is fastest on batches whose activations fit in its cache."""

register_deep_sort_patch()


class Extractor:
    """Computes ReID features. An instance can be pickled, deep-copied, and used in a forked child process.

    Args:
        model: A packaged model's name, a weights file, a URL, an ONNX or OpenVINO graph, or a module, which is copied
            and never modified. Defaults to ``haa_small``.
        device: A torch device or its name. Defaults to the GPU if there is one.
        name: The torchreid model name, for a checkpoint that does not record it.
        input_size: The (height, width) to resize images to. Defaults to the size that the model was trained at.
        batch_size: The maximum number of images per forward pass. Defaults to the fastest for the device.
        backend: "torch", "onnxruntime", "openvino" or "auto". On a CPU, "auto" runs a weights file in ONNX Runtime or
            OpenVINO and a module in torch.
        precision: "fp32" (the reference), "bf16", "fp16", "int8", or "auto" for the fastest that is validated not to
            reduce accuracy.
        progress: Whether to show a progress bar on a terminal.

    Attributes:
        fingerprint: A hash of everything that determines the features. It is equal in all backends and precisions.
        source: A path, name or URL that loads the model again, or ``None`` for a module.
        read: Converts images to the batches that ``run`` takes.

    Raises:
        HAAError: If the model cannot be loaded, or an argument is invalid or conflicts with another.
    """

    def __init__(
        self,
        model: nn.Module | PathLike | None = None,
        device: str | torch.device | None = None,
        *,
        name: str | None = None,
        input_size: Size | None = None,
        batch_size: int | None = None,
        backend: str = "auto",
        precision: str = "auto",
        progress: bool = False,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise HAAError(f"batch_size must be at least 1, got {batch_size}")
        if model is None:
            model = pretrained.DEFAULT_MODEL
        register_fork_handler()
        self.backend = create_backend(
            model, device, name=name, input_size=input_size, backend=backend, precision=precision
        )
        self.source = self.backend.source
        self.description = self.backend.model_info.config
        self.fingerprint = self.backend.model_info.fingerprint
        has_default_size = self.input_size == ModelConfig().input_size
        self.read = BatchReader(
            self.description,
            batch_size or select_batch_size(self.input_size, self.backend.device_type),
            device=self.device if self.backend.name == "torch" else None,
            show_progress=progress,
            is_input_size_known=bool(input_size or self.description.name or not has_default_size),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        register_fork_handler()
        vars(self).update(state)

    @property
    def device(self) -> torch.device:
        """The device that the model runs on."""
        import torch

        return cast("TorchBackend", self.backend).device if self.backend.name == "torch" else torch.device("cpu")

    @property
    def input_size(self) -> Size:
        """The (height, width) that images are resized to."""
        return self.description.input_size

    @property
    def batch_size(self) -> int:
        """The maximum number of images per forward pass."""
        return self.read.batch_size

    def __call__(self, images: Images) -> Tensor:
        """Compute features as ``compute_features`` does, and return them as an (N, D) float32 tensor on the CPU."""
        import torch

        return torch.from_numpy(self.compute_features(images))

    def compute_features(self, images: Images) -> np.ndarray:
        """Compute one feature per image.

        Args:
            images: A path, a PIL image, an (H, W, 3) RGB uint8 array, an iterable of those, or a normalized
                (N, 3, H, W) tensor.

        Returns:
            An (N, D) float32 array.

        Raises:
            HAAError: If an image is invalid, a tensor is not normalized, or a feature is not finite.
        """
        batches = self.read(images) if self.backend.name == "torch" else self.read.read_arrays(images)
        return self._compute_branches(batches, include_branches=False)["feature"]

    def tracklet(self, images: Images) -> Tensor:
        """Compute one feature for the frames of one identity, down-weighting outlier frames.

        Args:
            images: At least one image, in any form that ``compute_features`` accepts.

        Returns:
            A (D,) float32 tensor on the CPU.

        Raises:
            HAAError: If ``images`` is empty or invalid.
        """
        import torch

        features = self.compute_features(images)
        if not len(features):
            raise HAAError("a tracklet needs at least one image, got 0")
        return torch.from_numpy(pool_features(features)[0])

    def get_features(self, xyxy: ArrayLike | Tensor | None, frame: np.ndarray) -> np.ndarray:
        """Compute one feature per detection. This is the method that trackers call.

        Args:
            xyxy: (N, 4) boxes as x1, y1, x2, y2, or (N, 5) oriented boxes as center x, center y, width, height and
                clockwise angle. Lengths are in pixels and angles in radians. Boxes are clipped to the frame.
            frame: An (H, W, 3) BGR or (H, W) grayscale uint8 array.

        Returns:
            An (N, D) float32 array. A degenerate or out-of-frame box gets a random unit vector, which matches no
            other feature; a zero vector would crash a tracker.

        Raises:
            HAAError: If the frame is invalid, or the boxes are normalized or in another format.
        """
        crops = crop_detections(xyxy, frame)
        crop_features = self.compute_features([crop for crop in crops if crop is not None])
        if len(crop_features) == len(crops):
            return crop_features
        features = np.random.default_rng().standard_normal((len(crops), crop_features.shape[1]), np.float32)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        features[[crop is not None for crop in crops]] = crop_features
        return features

    def branches(self, images: Images) -> dict[str, Tensor]:
        """Compute the features of all branches in one pass.

        Args:
            images: Images in any form that ``compute_features`` accepts.

        Returns:
            (N, D) float32 tensors on the CPU, by name: "feature", and each branch of a multi-stream model.

        Raises:
            HAAError: If an image is invalid or a feature is not finite.
        """
        return self.run(self.read(images))

    def run(self, batches: Iterable[Tensor]) -> dict[str, Tensor]:
        """Compute the features of all branches for preprocessed batches.

        Args:
            batches: Normalized (N, 3, H, W) float32 tensors, such as those of ``read``.

        Returns:
            The same as ``branches``, for the concatenated batches.

        Raises:
            HAAError: If a feature is not finite.
        """
        import torch

        inputs: Iterable[Any] = batches
        if self.backend.name != "torch":
            inputs = (batch.detach().cpu().numpy() for batch in batches)
        branches = self._compute_branches(inputs, include_branches=True)
        return {name: torch.from_numpy(features) for name, features in branches.items()}

    def _compute_branches(self, batches: Iterable[Any], *, include_branches: bool) -> dict[str, np.ndarray]:
        """Run the backend on ``batches``, which are tensors for the torch backend and arrays for the others."""
        if self.backend.name == "torch":
            outputs = list(self._run_torch_backend(iter(batches), include_branches))
        else:
            outputs = [_select_outputs(self.backend.compute_features(batch), include_branches) for batch in batches]
        if not outputs:
            return {name: np.empty((0, dim), np.float32) for name, dim in self._branch_dims.items()}
        # Popping frees each branch's chunks before the next branch is concatenated.
        branches = {name: np.concatenate([output.pop(name) for output in outputs]) for name in list(outputs[0])}
        if not np.isfinite(branches["feature"].sum(1)).all():
            raise HAAError(f"{self.source or 'the model'} gives features that are NaN or infinite")
        record_features(self.fingerprint, branches["feature"])
        return branches

    def _run_torch_backend(self, batches: Iterator[Tensor], include_branches: bool) -> Iterator[dict[str, np.ndarray]]:
        """Yield the features of ``MAX_PENDING_BATCHES`` batches at a time, with one copy to the host per branch."""
        import torch

        backend = cast("TorchBackend", self.backend)
        while True:
            with torch.no_grad():
                outputs = [
                    _select_outputs(backend(batch), include_branches) for batch in islice(batches, MAX_PENDING_BATCHES)
                ]
            if not outputs:
                return
            yield {name: torch.cat([output[name] for output in outputs]).float().cpu().numpy() for name in outputs[0]}

    @cached_property
    def _branch_dims(self) -> dict[str, int]:
        outputs = self.backend.compute_features(np.zeros((1, 3, *self.input_size), np.float32))
        return {name: features.shape[1] for name, features in outputs.items()}


def _select_outputs[Features](outputs: dict[str, Features], include_branches: bool) -> dict[str, Features]:
    return outputs if include_branches else {"feature": outputs["feature"]}


def select_batch_size(input_size: Size, device_type: str) -> int:
    """Return the fastest batch size for inputs of (height, width) ``input_size`` on a "cpu" or "cuda" device."""
    if device_type == "cuda":
        return GPU_BATCH_SIZE
    return max(1, CPU_BATCH_PIXEL_COUNT // (input_size[0] * input_size[1]))
