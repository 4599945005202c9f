"""Training of the head-shoulder localizer."""

import numpy as np
import torch
from torch import Tensor

from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.layers import boxes
from haa_plugin.layers.localizer import Localizer
from haa_plugin.training.losses.functional import box_loss
from haa_plugin.training.tasks.auxiliary import iterate_chunks
from haa_plugin.training.tasks.crop_regression import CropBatch, CropRegressionTask, flip_boxes
from haa_plugin.transforms import crops
from haa_plugin.transforms.corruptions import darken_image


class LocalizerTask(CropRegressionTask):
    """Train with the L2 box loss (HAA equation 10) and an added IoU loss, which is more robust to label noise.

    Args:
        device: The training device.
        init: ``bundled``, ``imagenet``, ``random``, or a file from an earlier run.
    """

    name = "localizer"
    model: Localizer

    def __init__(self, device: torch.device, init: str = "bundled") -> None:
        super().__init__(Localizer, device, init)

    def filter_labeled(self, dataset: KeypointDataset) -> KeypointDataset:
        return dataset[dataset.has_box.nonzero()[:, 0].tolist()]

    def make_batch(self, samples: KeypointDataset, rng: np.random.Generator) -> CropBatch:
        jitter_scales = rng.choice([0, 0.3, 1, 1.3], (len(samples), 1))
        offsets = crops.sample_loose_boxes(len(samples), rng) - crops.FULL_BOX
        return self.make_crop_batch(samples, crops.FULL_BOX + jitter_scales * offsets, rng)

    def train_step(self, batch: CropBatch) -> dict[str, Tensor]:
        targets = _convert_to_crop(batch.samples.boxes.to(self.device), batch.crop_boxes)
        targets = flip_boxes(targets, batch.is_flipped)
        with self.optimizer_step.autocast():
            predicted = self.model(batch.images)
        # Where a target is clipped to the image, a prediction beyond that edge is correct.
        is_clipped = (targets == 0) | (targets == 1)
        predicted = predicted + (predicted.clamp(0, 1) - predicted).detach() * is_clipped
        losses = {"l2": box_loss(predicted, targets), "iou": 1 - boxes.compute_iou(predicted, targets).mean()}
        return self.apply_losses(self.optimizers[0], losses)

    def score(self, dataset: KeypointDataset) -> dict[str, float]:
        """Compute the mean IoU on clean images, with margins of up to 25 %, with shifts of up to 15 %, and darkened."""
        box_rng = np.random.default_rng(0)
        noise_rng = np.random.RandomState(0)
        ious: dict[str, list[Tensor]] = {}
        for samples in iterate_chunks(self.filter_labeled(dataset)):
            full_boxes = np.tile(crops.FULL_BOX, (len(samples), 1))
            margins = box_rng.uniform(0, 0.25, full_boxes.shape) * (-1, -1, 1, 1)
            shifts = np.tile(box_rng.uniform(-0.15, (0.15, 0.05), (len(samples), 2)), 2)
            conditions = {
                "iou": (samples.images, full_boxes),
                "iou_loose": (samples.images, full_boxes + margins),
                "iou_shifted": (samples.images, full_boxes + shifts),
                "iou_dim": ([darken_image(image, noise_rng) for image in samples.images], full_boxes),
            }
            for name, (images, sampled_boxes) in conditions.items():
                crop_boxes = crops.round_boxes(sampled_boxes, images)
                targets = _convert_to_crop(samples.boxes, torch.from_numpy(crop_boxes).float())
                predicted = self.model.locate(self.render_clean_crops(images, crop_boxes)).cpu()
                ious.setdefault(name, []).append(boxes.compute_iou(predicted, targets))
        return {name: torch.cat(values).mean().item() for name, values in ious.items()}


def _convert_to_crop(image_boxes: Tensor, crop_boxes: Tensor) -> Tensor:
    """Convert (N, 4) boxes from image coordinates to those of ``crop_boxes``, and clip them to the crop."""
    return boxes.to_crop_coordinates(image_boxes.view(-1, 2, 2), crop_boxes).flatten(1).clamp(0, 1)
