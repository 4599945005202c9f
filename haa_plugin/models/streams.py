"""Streams: a backbone and its heads, from images to an identity feature and the vectors that the losses supervise."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from haa_plugin.errors import HAAError
from haa_plugin.layers.attention import HAN, AttentionOutput
from haa_plugin.layers.heads import BNNeck, NeckOutput
from haa_plugin.layers.pooling import build_pooling, split_stripes
from haa_plugin.models.backbones import Backbone, TimmBackbone, remove_stride


class Encoded(NamedTuple):
    """The output of a stream."""

    identity: list[Tensor]
    """One (N, D) batch per identity classifier."""
    metric: list[Tensor]
    """One (N, D) batch per triplet loss."""

    @property
    def feature(self) -> Tensor:
        """The stream's retrieval feature: the concatenation of ``identity``."""
        return torch.cat(self.identity, 1)


def merge_stripes(stripes: list[NeckOutput]) -> Encoded:
    """Give each stripe its own classifier, and all stripes one triplet loss on their concatenation."""
    return Encoded([stripe.post_bn for stripe in stripes], [torch.cat([stripe.pre_bn for stripe in stripes], 1)])


class Stream(nn.Module):
    """The base class of streams, whose ``forward`` maps normalized (N, 3, H, W) images to an :class:`Encoded`."""

    dims: list[int]
    """The size of each entry of :attr:`Encoded.identity`."""
    backbone: Backbone

    def compute_maps(self, images: Tensor) -> Tensor:
        """Compute the (N, C, H, W) feature maps of ``images``."""
        return self.backbone(images).maps

    def get_pretrained_modules(self) -> list[nn.Module]:
        """Return the submodules that are initialized from pretrained weights."""
        return [self.backbone]


class StripeHead(nn.Module):
    """Pool ``stripe_count`` horizontal stripes of (N, channels, H, W) maps, each into its own neck of size ``dim``."""

    def __init__(self, channels: int, dim: int, stripe_count: int, pooling: str) -> None:
        super().__init__()
        self.pool = build_pooling(pooling)
        self.necks = nn.ModuleList(BNNeck(channels, dim) for _ in range(stripe_count))

    def forward(self, maps: Tensor) -> list[NeckOutput]:
        stripes = split_stripes(maps, len(self.necks))
        return [neck(self.pool(stripe)) for neck, stripe in zip(self.necks, stripes, strict=True)]


class StripeStream(Stream):
    """With one stripe, HAA's global stream (section 3.1). With six, PCB (Sun et al. 2018).

    Args:
        backbone: The backbone.
        dim: The feature size of each stripe.
        stripe_count: The number of horizontal stripes.
        pooling: ``gap``, ``gmp`` or ``gem``.
    """

    def __init__(self, backbone: Backbone, *, dim: int, stripe_count: int, pooling: str) -> None:
        super().__init__()
        self.backbone = backbone
        self.dims = [dim] * stripe_count
        self.stripes = StripeHead(backbone.channels, dim, stripe_count, pooling)

    def forward(self, images: Tensor) -> Encoded:
        return merge_stripes(self.stripes(self.compute_maps(images)))


class TokenStream(Stream):
    """A stream for transformers: the class token, concatenated with the pooled upper and lower half of the map.

    Args:
        backbone: The backbone. If it has no class token, the pooled map replaces it.
        dim: A third of the feature size.
        pooling: ``gap``, ``gmp`` or ``gem``.
    """

    def __init__(self, backbone: Backbone, *, dim: int, pooling: str) -> None:
        super().__init__()
        self.backbone = backbone
        self.dims = [3 * dim]
        self.pool = build_pooling(pooling)
        self.neck = BNNeck(3 * backbone.channels, 3 * dim)

    def forward(self, images: Tensor) -> Encoded:
        maps, class_token = self.backbone(images)
        global_feature = self.pool(maps) if class_token is None else class_token.float()
        half_features = [self.pool(half) for half in split_stripes(maps, 2)]
        return merge_stripes([self.neck(torch.cat([global_feature, *half_features], 1))])


class MGNStream(Stream):
    """MGN (Wang et al. 2018): a ResNet that splits after the first block of stage 3, into 1, 2 and 3 stripes.

    Args:
        backbone: A timm ResNet, which is truncated in place to the shared trunk.
        dim: The size of each of the eight vectors: one global vector per branch, and five stripes.
        pooling: ``gap``, ``gmp`` or ``gem``.

    Raises:
        HAAError: ``backbone`` is not a timm ResNet.
    """

    def __init__(self, backbone: Backbone, *, dim: int, pooling: str) -> None:
        super().__init__()
        if not (isinstance(backbone, TimmBackbone) and backbone.is_resnet):
            raise HAAError("backbone must be a timm ResNet when stream is 'mgn'")
        network = backbone.net
        stripe_counts = (1, 2, 3)
        branch_template = nn.Sequential(network.layer3[1:], network.layer4)
        network.layer3 = network.layer3[:1]
        network.layer4 = nn.Identity()
        self.backbone = backbone
        self.dims = [dim] * 8
        branches = [copy.deepcopy(branch_template) for _ in stripe_counts]
        for branch in branches[1:]:
            remove_stride(branch[1])
        self.branches = nn.ModuleList(branches)
        # The global and the stripe heads. Both names are state-dict keys.
        self.wholes = nn.ModuleList(StripeHead(backbone.channels, dim, 1, pooling) for _ in stripe_counts)
        self.parts = nn.ModuleList(StripeHead(backbone.channels, dim, count, pooling) for count in stripe_counts[1:])

    def get_pretrained_modules(self) -> list[nn.Module]:
        return [self.backbone, self.branches]

    def compute_maps(self, images: Tensor) -> Tensor:
        trunk_maps = self.backbone(images).maps
        return torch.cat([branch(trunk_maps) for branch in list(self.branches)[1:]], 1)

    def forward(self, images: Tensor) -> Encoded:
        trunk_maps = self.backbone(images).maps
        branch_maps = [branch(trunk_maps) for branch in self.branches]
        outputs = [merge_stripes(head(maps)) for head, maps in zip(self.wholes, branch_maps, strict=True)]
        outputs += [merge_stripes(head(maps)) for head, maps in zip(self.parts, branch_maps[1:], strict=True)]
        identity = [vector for output in outputs for vector in output.identity]
        return Encoded(identity, [output.metric[0] for output in outputs])


class HeadShoulderStream(Stream):
    """HAA's head-shoulder stream (section 3.2): each stripe passes through its own HAN, pooling and neck.

    Its ``forward`` takes the crop's (N, C, H, W) feature maps, not images. The stripes share one classifier.

    Args:
        backbone: The backbone of the crop.
        dim: The feature size of each stripe.
        pooling: ``gap``, ``gmp`` or ``gem``.
        stripe_count: The number of horizontal stripes.
        is_backbone_shared: Whether ``backbone`` is the global stream's. It is then not registered as a submodule,
            because torchreid's optimizer rejects a module with two parents.
    """

    def __init__(
        self, backbone: Backbone, *, dim: int, pooling: str, stripe_count: int = 3, is_backbone_shared: bool = False
    ) -> None:
        super().__init__()
        self.is_backbone_shared = is_backbone_shared
        self.dims = [dim * stripe_count]
        if not is_backbone_shared:
            self.backbone = backbone
        self.hans = nn.ModuleList(HAN(backbone.channels, pooling=pooling) for _ in range(stripe_count))
        self.heads = nn.ModuleList(StripeHead(backbone.channels, dim, 1, pooling) for _ in range(stripe_count))

    def get_pretrained_modules(self) -> list[nn.Module]:
        return [] if self.is_backbone_shared else [self.backbone]

    def _apply_attention(self, maps: Tensor) -> list[AttentionOutput]:
        return [han(stripe) for han, stripe in zip(self.hans, split_stripes(maps, len(self.hans)), strict=True)]

    def compute_attention(self, maps: Tensor) -> Tensor:
        """Return the stripes' spatial attention, stacked vertically to (N, H, W)."""
        return torch.cat([stripe.attention for stripe in self._apply_attention(maps)], 2)[:, 0]

    def forward(self, maps: Tensor) -> Encoded:
        stripes = self._apply_attention(maps)
        merged = merge_stripes([head(stripe.maps)[0] for head, stripe in zip(self.heads, stripes, strict=True)])
        return Encoded([merged.feature], merged.metric)
