"""The base task of the localizer and the joint detector, which both regress coordinates from random crops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.layers import pixels
from haa_plugin.layers.localizer import Localizer
from haa_plugin.models.backbones import build_timm_model
from haa_plugin.partial.detector import JointDetector
from haa_plugin.training.tasks.auxiliary import AuxiliaryTask
from haa_plugin.transforms import crops
from haa_plugin.utils.device import to_channels_last
from haa_plugin.utils.seed import seed_everything


class CropBatch(NamedTuple):
    """Augmented crops of full-body images, each flipped horizontally with probability 0.5."""

    samples: KeypointDataset
    images: Tensor
    """Normalized (N, 3, H, W) crops."""
    crop_boxes: Tensor
    """(N, 4) boxes of the crops in their unflipped source images."""
    is_flipped: Tensor
    """(N,) booleans."""


class CropRegressionTask(AuxiliaryTask[CropBatch]):
    """Train a coordinate regressor with AdamW.

    Args:
        build_model: Builds the untrained model.
        device: The training device.
        init: ``bundled``, ``imagenet``, ``random``, or a file from an earlier run.
    """

    def __init__(self, build_model: Callable[[], Localizer | JointDetector], device: torch.device, init: str) -> None:
        seed_everything(0)
        is_untrained = init in ("imagenet", "random")
        source = None if init == "bundled" else init
        model = build_model() if is_untrained else load_auxiliary_model(self.name, build_model, source)
        if init == "imagenet":
            model.net.load_state_dict(build_timm_model("resnet18.tv_in1k").state_dict(), strict=False)
        self.model = to_channels_last(model.requires_grad_(True).to(device))
        learning_rate = 2e-3 if is_untrained else 3e-4
        optimizer = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0.05, fused=True)
        # The model itself ignores train(), so the network is its children.
        super().__init__(nn.ModuleDict(dict(model.named_children())), [optimizer], device, init=init)

    def make_crop_batch(self, samples: KeypointDataset, crop_boxes: np.ndarray, rng: np.random.Generator) -> CropBatch:
        """Crop the (N, 4) ``crop_boxes`` from ``samples``, with augmentation."""
        crop_boxes = crops.round_boxes(crop_boxes, samples.images)
        rendered = crops.render_augmented_crops(samples.images, crop_boxes, crops.CANVAS_SIZE, rng)
        images = pixels.normalize_pixels(rendered.to(self.device))
        is_flipped = torch.from_numpy(rng.random(len(samples)) < 0.5).to(self.device)
        images[is_flipped] = images[is_flipped].flip(3)
        return CropBatch(samples, images, torch.from_numpy(crop_boxes).float().to(self.device), is_flipped)

    def render_clean_crops(self, images: list[np.ndarray], crop_boxes: np.ndarray) -> Tensor:
        """Crop the (N, 4) ``crop_boxes`` from ``images`` into a normalized batch, without augmentation."""
        return pixels.normalize_pixels(crops.render_crops(images, crop_boxes, crops.CANVAS_SIZE).to(self.device))


def flip_boxes(boxes: Tensor, is_flipped: Tensor) -> Tensor:
    """Flip horizontally those of the (N, 4) ``boxes`` for which (N,) ``is_flipped`` is true."""
    x1, y1, x2, y2 = boxes.unbind(1)
    return torch.where(is_flipped[:, None], torch.stack([1 - x2, y1, 1 - x1, y2], 1), boxes)
