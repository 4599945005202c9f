"""The small CNN of the head-shoulder localizer and the joint detector."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.utils.constants import Size
from haa_plugin.utils.precision import disable_autocast


def build_conv_bn(in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Sequential:
    """Build a "same"-padded convolution followed by a BatchNorm."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class CoordinateRegressor(nn.Module):
    """Map (N, 3, H, W) images of any size to (N, output_dim): a shallow ResNet-18 up to stride 16, then an MLP.

    The feature map is flattened, not pooled, because the outputs are positions. Layer names are ResNet-18's, so that
    its ImageNet weights load. The output layer is initialized to zero.

    Args:
        input_size: The height and width that images are resized to.
        block_counts: The number of residual blocks in each of the three stages.
        reduced_channels: The channel count of the map that is flattened.
        hidden_dim: The MLP's hidden size.
        output_dim: The number of regressed values.
    """

    def __init__(
        self, *, input_size: Size, block_counts: Sequence[int], reduced_channels: int, hidden_dim: int, output_dim: int
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.conv1, self.bn1 = build_conv_bn(3, 64, 7, 2)
        self.layer1 = _build_stage(64, 64, block_counts[0])
        self.layer2 = _build_stage(64, 128, block_counts[1])
        self.layer3 = _build_stage(128, 256, block_counts[2])
        self.reduce = build_conv_bn(256, reduced_channels)
        self.hidden = nn.Sequential(
            nn.Linear(reduced_channels * (input_size[0] // 16) * (input_size[1] // 16), hidden_dim, bias=False),
            nn.BatchNorm1d(hidden_dim),
            nn.ReLU(),
        )
        self.out = nn.Linear(hidden_dim, output_dim)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, images: Tensor) -> Tensor:
        x = F.interpolate(images, self.input_size, mode="bilinear")
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = F.relu(self.reduce(self.layer3(self.layer2(self.layer1(x)))))
        with disable_autocast(x):  # half precision would round a position to about a pixel
            return self.out(self.hidden(x.flatten(1).float()))


def _build_stage(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    from torchvision.models.resnet import BasicBlock  # as slow to import as torch, and a converted model needs none

    stride = out_channels // in_channels
    downsample = build_conv_bn(in_channels, out_channels, 1, stride) if stride > 1 else None
    first_block = BasicBlock(in_channels, out_channels, stride, downsample)
    return nn.Sequential(first_block, *(BasicBlock(out_channels, out_channels) for _ in range(block_count - 1)))
