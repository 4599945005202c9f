"""The alignment block of the Partial Matching Net: locates a partial crop on the full-body canvas."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.errors import require_choice
from haa_plugin.io.files import PathLike
from haa_plugin.layers import boxes
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.partial.detector import Detection, JointDetector
from haa_plugin.partial.reference import MeanSkeleton
from haa_plugin.partial.skeleton import Joints

ALIGNMENT_METHODS = ("box", "joints")
BLANK_RANGE = 0.02
"""A normalized image is blank if every channel's range is below this value."""
Detector = Callable[[Tensor], Joints]


class Aligner(FrozenModule):
    """Estimate the box that a partial crop occupies on the full-body canvas.

    A crop without enough reliable joints falls back to the regressed box, and a blank image gets the full canvas.

    Args:
        method: ``joints`` is the paper's fit to a mean skeleton. ``box`` regresses the box directly.
        weights: A joint detector file from ``haa fit joints``. By default the bundled one.
        detector: Replaces the bundled source of joints, and implies ``method="joints"``.

    Raises:
        HAAError: ``method`` is unknown, or ``weights`` cannot be loaded.
    """

    def __init__(
        self, method: str = "box", *, weights: PathLike | None = None, detector: Detector | None = None
    ) -> None:
        super().__init__()
        require_choice("alignment", method, ALIGNMENT_METHODS)
        self.method = "joints" if detector else method
        self.network = load_auxiliary_model("joints", JointDetector, weights)
        self.detector = detector
        # The same mean skeleton, with separate confidence statistics for joints from any other source.
        self.other_reference = MeanSkeleton()
        self.other_reference.points.copy_(self.network.reference.points)
        self.eval()

    @torch.no_grad()
    def detect_joints(self, images: Tensor) -> Joints:
        """Detect the joints of normalized (N, 3, H, W) ``images``, in crop coordinates."""
        return self.detector(images) if self.detector else self.network(images).joints

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Fit the confidence statistics of the three-sigma rule to ``batches`` of normalized training images."""
        points, confidence = zip(*map(self.detect_joints, batches), strict=True)
        skeleton = self.other_reference if self.detector else self.network.reference
        skeleton.fit_confidence(Joints(torch.cat(points), torch.cat(confidence)))

    @torch.no_grad()
    def locate(self, images: Tensor, *, aspect: Tensor | None = None, joints: Joints | None = None) -> Tensor:
        """Estimate each crop's box on the canvas.

        Args:
            images: Normalized (N, 3, H, W) crops.
            aspect: (N,) true aspect ratios (width / height), relative to the canvas's, which leave one scale to
                estimate. Without them the crops count as stretched, and each axis gets a scale.
            joints: Known joints to fit instead of detected ones.

        Returns:
            (N, 4) boxes in canvas coordinates.
        """
        return self._estimate_boxes(images, self.network(images), aspect, joints)

    @torch.no_grad()
    def predict_box_and_keypoints(self, images: Tensor) -> tuple[Tensor, Joints]:
        """Return the boxes of :meth:`locate` and the bundled detector's joints, both in canvas coordinates."""
        detection = self.network(images)
        crop_boxes = self._estimate_boxes(images, detection, None, None)
        points = boxes.to_crop_coordinates(detection.points, boxes.invert_boxes(crop_boxes))
        return crop_boxes, detection.joints._replace(points=points)

    def _estimate_boxes(
        self, images: Tensor, detection: Detection, aspect: Tensor | None, joints: Joints | None
    ) -> Tensor:
        regressed = detection.box
        sizes = boxes.get_sizes(regressed)
        if aspect is None:
            aspect = sizes[:, 0] / sizes[:, 1]
        else:  # keep the regressed center and area
            heights = (sizes.prod(1) / aspect).sqrt()
            centers = (regressed[:, :2] + regressed[:, 2:]) / 2
            regressed = boxes.from_center(centers, torch.stack([heights * aspect, heights], 1))
        is_blank = (images.amax((2, 3)) - images.amin((2, 3))).amax(1) < BLANK_RANGE
        full_canvas = torch.cat([torch.zeros_like(sizes), torch.ones_like(sizes)], 1)
        regressed = torch.where(is_blank[:, None], full_canvas, regressed)
        if joints is None and self.method == "box":
            return regressed
        if joints is None and not self.detector:
            fitted, is_valid = self.network.reference(detection.joints, aspect)
        else:
            fitted, is_valid = self.other_reference(self.detect_joints(images) if joints is None else joints, aspect)
        overlaps_canvas = (fitted[:, :2] < 0.95).all(1) & (fitted[:, 2:] > 0.05).all(1)
        return torch.where((is_valid & overlaps_canvas & ~is_blank)[:, None], fitted, regressed)

    def get_fingerprint_fields(self) -> list[object]:
        """Return what determines the output besides the weights, for the fingerprint.

        A detector module is identified by its class name, so renaming one changes fingerprints. A plain callable
        has no state dict, and is identified by its output on a fixed input.
        """
        if self.detector is None or isinstance(self.detector, nn.Module):
            return [self.method, type(self.detector).__name__]
        probe = torch.linspace(-2, 2, 3 * 128 * 64).view(1, 3, 128, 64).to(self.other_reference.points.device)
        outputs = [values.double().round(decimals=2).tolist() for values in self.detect_joints(probe)]
        return [self.method, getattr(self.detector, "__qualname__", type(self.detector).__name__), outputs]
