"""The optional steps before a backbone: resizing, automatic exposure, alignment and inpainting."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from haa_plugin.layers import boxes, pixels
from haa_plugin.layers.exposure import AutoExposure
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.hallucinator import Hallucinator
from haa_plugin.partial.skeleton import Joints
from haa_plugin.utils.constants import Size

GENERATED_NOTICE = "Completed images are generated: the parts that were out of view are invented."
"""The notice that is written to the metadata of every inpainted image."""


class PreprocessorOutput(NamedTuple):
    """Normalized (N, 3, H, W) images after each step. A disabled step returns its input."""

    image: Tensor
    """After all steps."""
    mask: Tensor
    """(N, 1, H, W): 1 where ``image`` is observed, and 0 where it is padded or generated."""
    exposed: Tensor
    """After automatic exposure."""
    aligned: Tensor
    """After alignment: zero (gray) where unobserved."""
    joints: Joints | None = None
    """In the coordinates of ``image``, if the aligner located the crop."""


@dataclass(frozen=True)
class Preprocessor:
    """Resize to ``size``, then apply ``exposure``, ``aligner`` and ``hallucinator``. ``None`` disables a step."""

    exposure: AutoExposure | None = None
    aligner: Aligner | None = None
    hallucinator: Hallucinator | None = None
    size: Size | None = None

    def __call__(self, images: Tensor, box: Tensor | None = None) -> PreprocessorOutput:
        """Preprocess a batch.

        Args:
            images: Normalized (N, 3, H, W) images.
            box: (N, 4) known boxes of the crops on the full-body canvas. By default the aligner estimates them.
        """
        if self.size:
            images = pixels.resize_batch(images, self.size)
        if self.exposure:
            images = self.exposure(images)
        if self.aligner is None:
            return PreprocessorOutput(images, images.new_ones(()).expand_as(images[:, :1]), images, images)
        joints = None
        if box is None:
            box, joints = self.aligner.predict_box_and_keypoints(images)
        aligned, mask = boxes.insert_crops(images, box, (images.shape[2], images.shape[3]))
        completed = self.hallucinator(aligned, mask) if self.hallucinator else aligned
        return PreprocessorOutput(completed, mask, images, aligned, joints)
