"""The head-shoulder adaptive attention network (Xu et al. 2020)."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from haa_plugin.layers import boxes
from haa_plugin.layers.fusion import Fusion, FusionOutput
from haa_plugin.layers.localizer import DEFAULT_BOX, Localizer
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.options import HAAOptions
from haa_plugin.models.reid_model import EncoderOutput, ModelComponents, ReIDModel
from haa_plugin.models.streams import Encoded, HeadShoulderStream
from haa_plugin.partial.preprocessor import PreprocessorOutput
from haa_plugin.partial.skeleton import Joints, compute_head_shoulder_boxes

MIN_CROP_SIDE = 32


class Explanation(NamedTuple):
    boxes: Tensor
    """(N, 4) head-shoulder boxes, in the coordinates of the preprocessed images."""
    attention: Tensor
    """(N, H, W) spatial attention over each box."""
    weights: Tensor
    """(N, 2) weights of the global and the head-shoulder feature."""


class HAA(ReIDModel):
    """A global stream (section 3.1), a head-shoulder stream (3.2) and their fusion (3.3).

    Unlike in the paper, the localizer is trained separately and frozen. docs/method.md lists all departures.

    Args:
        components: The config, the global stream and the preprocessing models.
        localizer: Predicts the head-shoulder box. With ``None``, the box is derived from the aligner's joints.
        head_stream: The head-shoulder stream.
        fusion: Combines the two streams' features.
    """

    has_two_stages = True
    canvas_size: Tensor
    default_box: Tensor

    def __init__(
        self,
        components: ModelComponents,
        *,
        localizer: Localizer | None,
        head_stream: HeadShoulderStream,
        fusion: Fusion,
    ) -> None:
        super().__init__(components)
        self.localizer = localizer
        self.head_stream = head_stream
        self.fusion = fusion
        self.register_buffer("canvas_size", torch.tensor([[64.0, 128.0]]), persistent=False)
        self.register_buffer("default_box", torch.tensor(DEFAULT_BOX), persistent=False)

    @property
    def options(self) -> HAAOptions:
        return cast(HAAOptions, self._config.options)

    def set_config(self, config: ModelConfig) -> None:
        super().set_config(config)
        if self.options.fusion != "concat":
            self.fusion.set_head_weight(self.options.head_weight)

    def branch_dims(self) -> dict[str, Sequence[int]]:
        fused_dim = sum(self.stream.dims) + sum(self.head_stream.dims)
        return {"fused": [fused_dim], "global": self.stream.dims, "head_shoulder": self.head_stream.dims}

    def locate(self, inputs: PreprocessorOutput) -> Tensor:
        """Return the (N, 4) head-shoulder boxes of the preprocessed images."""
        if self.localizer:
            return self.localizer.locate(inputs.image)
        head_boxes, is_valid = compute_head_shoulder_boxes(cast(Joints, inputs.joints), self.canvas_size)
        return torch.where(is_valid[:, None], head_boxes, self.default_box)

    def compute_head_maps(self, images: Tensor, head_boxes: Tensor) -> Tensor:
        """Crop the (N, 4) ``head_boxes`` from ``images`` (equation 1), and return their (N, C, H, W) feature maps."""
        sides = zip(images.shape[2:], self.options.head_crop, strict=True)
        height, width = (max(MIN_CROP_SIDE, round(int(side) * fraction)) for side, fraction in sides)
        stream = self.stream if self.head_stream.is_backbone_shared else self.head_stream
        return stream.compute_maps(boxes.crop_images(images, head_boxes, (height, width)))

    def _fuse(self, global_output: Encoded, head_output: Encoded, mask: Tensor, head_boxes: Tensor) -> FusionOutput:
        head_mask = boxes.crop_images(mask, head_boxes, (8, 8))
        visibility = torch.stack([mask.mean((1, 2, 3)), head_mask.mean((1, 2, 3))], 1)
        return self.fusion(global_output.feature, head_output.feature, visibility)

    def encode(self, images: Tensor, *, joined: bool = True) -> EncoderOutput:
        inputs = self.preprocessor(images)
        head_boxes = self.locate(inputs)
        global_output = self.stream(inputs.image)
        head_output = self.head_stream(self.compute_head_maps(inputs.image, head_boxes))
        fused = self._fuse(global_output, head_output, inputs.mask, head_boxes)
        branches = {"global": global_output, "head_shoulder": head_output}
        if joined:
            # A BatchNorm here would cancel the weights, so the unit vector is only rescaled to a BatchNorm's norm.
            scaled = fused.feature * fused.feature.shape[1] ** 0.5
            branches = {"fused": Encoded([scaled], [scaled]), **branches}
        return EncoderOutput(branches, fused.clothing_logits)

    @torch.no_grad()
    def explain(self, images: Tensor) -> Explanation:
        """Return the boxes, attention maps and fusion weights for normalized (N, 3, H, W) ``images``."""
        inputs = self.preprocessor(images)
        head_boxes = self.locate(inputs)
        head_maps = self.compute_head_maps(inputs.image, head_boxes)
        fused = self._fuse(self.stream(inputs.image), self.head_stream(head_maps), inputs.mask, head_boxes)
        return Explanation(head_boxes, self.head_stream.compute_attention(head_maps), fused.weights)
