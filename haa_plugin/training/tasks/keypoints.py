"""Training of the joint detector."""

import numpy as np
import torch
from torch import Tensor

from haa_plugin.datasets.annotations import KeypointDataset
from haa_plugin.layers import boxes
from haa_plugin.partial.detector import JointDetector
from haa_plugin.partial.skeleton import MIRRORED, Joints
from haa_plugin.training.tasks.auxiliary import iterate_chunks
from haa_plugin.training.tasks.base import Epoch
from haa_plugin.training.tasks.crop_regression import CropBatch, CropRegressionTask, flip_boxes
from haa_plugin.transforms import crops

CONFIDENCE_SAMPLE_COUNT = 512


class KeypointTask(CropRegressionTask):
    """Train with a Laplace likelihood for every labeled joint, visible or not, and L1 and IoU losses for the box.

    Args:
        device: The training device.
        init: ``bundled``, ``imagenet``, ``random``, or a file from an earlier run.
    """

    name = "joints"
    model: JointDetector

    def __init__(self, device: torch.device, init: str = "bundled") -> None:
        super().__init__(JointDetector, device, init)

    def make_batch(self, samples: KeypointDataset, rng: np.random.Generator) -> CropBatch:
        return self.make_crop_batch(samples, crops.sample_partial_boxes(len(samples), rng), rng)

    def train_step(self, batch: CropBatch) -> dict[str, Tensor]:
        points = boxes.to_crop_coordinates(batch.samples.joints.points.to(self.device), batch.crop_boxes)
        is_labeled = batch.samples.joints.confidence.to(self.device) > 0
        flipped_points = torch.stack([1 - points[..., 0], points[..., 1]], 2)[:, MIRRORED]
        points = torch.where(batch.is_flipped[:, None, None], flipped_points, points)
        is_labeled = torch.where(batch.is_flipped[:, None], is_labeled[:, MIRRORED], is_labeled)
        target_boxes = flip_boxes(batch.crop_boxes, batch.is_flipped)
        with self.optimizer_step.autocast():
            detection = self.model(batch.images)
        errors = ((detection.points - points).abs() * boxes.get_sizes(target_boxes)[:, None]).mean(2)
        negative_log_likelihood = errors / detection.uncertainty + (detection.uncertainty / 0.1).log()
        losses = {
            "joints": 0.25 * (negative_log_likelihood * is_labeled).sum() / is_labeled.sum().clamp(min=1),
            "box": 2 * (detection.box - target_boxes).abs().mean()
            + 1
            - boxes.compute_iou(detection.box, target_boxes).mean(),
        }
        return self.apply_losses(self.optimizers[0], losses)

    @torch.no_grad()
    def end_epoch(self, epoch: Epoch) -> None:
        """Refit the mean skeleton and the confidence statistics."""
        super().end_epoch(epoch)
        dataset = self.train_dataset
        rng = np.random.default_rng(0)
        samples = dataset[rng.permutation(len(dataset))[:CONFIDENCE_SAMPLE_COUNT].tolist()]
        detection = self.model(self.render_clean_crops(samples.images, crops.sample_partial_boxes(len(samples), rng)))
        self.model.reference.fit_confidence(detection.joints)
        if dataset.joints.confidence.any():
            self.model.reference.fit_points(Joints(*(values.to(self.device) for values in dataset.joints)))

    @torch.no_grad()
    def score(self, dataset: KeypointDataset) -> dict[str, float]:
        """Compute the mean IoU between the regressed and the true crop box, for each evaluation crop type."""
        rng = np.random.default_rng(0)
        ious: dict[str, list[Tensor]] = {}
        for samples in iterate_chunks(dataset):
            for name, sampled_boxes in crops.sample_evaluation_boxes(len(samples), rng).items():
                crop_boxes = crops.round_boxes(sampled_boxes, samples.images)
                predicted = self.model(self.render_clean_crops(samples.images, crop_boxes)).box.cpu()
                ious.setdefault(f"iou_{name}", []).append(
                    boxes.compute_iou(predicted, torch.from_numpy(crop_boxes).float())
                )
        return {name: torch.cat(values).mean().item() for name, values in ious.items()}
