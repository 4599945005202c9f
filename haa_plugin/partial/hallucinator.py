"""The hallucination block of the Partial Matching Net: CycleGAN's networks, conditioned on a visibility mask."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.layers import pixels
from haa_plugin.layers.coordinate_regressor import build_conv_bn
from haa_plugin.layers.frozen import FrozenModule


class Generator(nn.Module):
    """Map a normalized (N, 3, H, W) image and its (N, 1, H, W) mask to a normalized image of the same size.

    Unlike CycleGAN's generator, it takes the mask and uses BatchNorm.

    Args:
        width: The first layer's channel count, which doubles at each of three downsamplings.
        blocks: The number of residual blocks between the encoder and the decoder.
    """

    def __init__(self, width: int, blocks: int) -> None:
        from torchvision.models.resnet import BasicBlock  # slow to import

        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        layers: list[nn.Module] = [build_conv_bn(4, width, 3), nn.ReLU()]
        for in_channels, out_channels in pairwise(widths):
            layers += [build_conv_bn(in_channels, out_channels, 3, 2), nn.ReLU()]
        layers += [BasicBlock(widths[-1], widths[-1]) for _ in range(blocks)]
        for in_channels, out_channels in pairwise(reversed(widths)):
            layers += [build_conv_bn(in_channels, out_channels, 3), nn.ReLU(), nn.Upsample(scale_factor=2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, 3, 5, padding=2))

    def forward(self, images: Tensor, mask: Tensor) -> Tensor:
        inputs = torch.cat([images, mask], 1).contiguous(memory_format=torch.channels_last)
        return 2.7 * self.layers(inputs).float().tanh()  # normalized pixels lie in [-2.2, 2.7]


class Discriminator(nn.Sequential):
    """A PatchGAN from (N, 3, H, W) images to (N, 1, H / 8, W / 8) scores, with ``width`` channels in layer one."""

    def __init__(self, width: int) -> None:
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise([3, width, 2 * width, 4 * width]):
            layers += [nn.Conv2d(in_channels, out_channels, 4, 2, 1), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(4 * width, 1, 3, padding=1))


class Hallucinator(FrozenModule):
    """The pedestrian completion network (PCN), which inpaints the unobserved region of an aligned image.

    Args:
        width: The generator's base channel count.
        blocks: The generator's number of residual blocks.
        size: The height and width at which the generator runs. Its output is resized to the image's size.
    """

    def __init__(self, *, width: int = 16, blocks: int = 4, size: Sequence[int] = (64, 32)) -> None:
        super().__init__()
        self.options = {"width": width, "blocks": blocks, "size": list(size)}
        self.size = (size[0], size[1])
        self.net = Generator(width, blocks)

    @torch.no_grad()
    def forward(self, aligned: Tensor, mask: Tensor) -> Tensor:
        """Inpaint aligned images. Unlike in the paper, observed pixels pass through unchanged.

        Args:
            aligned: Normalized (N, 3, H, W) images, zero where unobserved.
            mask: (N, 1, H, W), 1 where observed.

        Returns:
            Normalized (N, 3, H, W) images.
        """
        generated = self.net(pixels.shrink_batch(aligned, self.size), pixels.shrink_batch(mask, self.size))
        return aligned + (1 - mask) * F.interpolate(generated, aligned.shape[2:], mode="bilinear")
