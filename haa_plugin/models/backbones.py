"""One interface to any timm CNN or transformer and any torchreid CNN."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.checkpoint import file_format, hub
from haa_plugin.errors import HAAError, require_choice, summarize_error
from haa_plugin.io.files import PathLike
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.models import build_torchreid_model, remove_head
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD
from haa_plugin.utils.registry import Registry

_PROBE_SIZE = (128, 96)
_DYNAMIC_SIZE_ARGUMENTS = {
    "vision_transformer": {"dynamic_img_size": True},
    "vision_transformer_hybrid": {"dynamic_img_size": True},
    "deit": {"dynamic_img_size": True},
    "eva": {"dynamic_img_size": True},
    "swin_transformer": {"strict_img_size": False},
    "swin_transformer_v2": {"strict_img_size": False},
}
"""For each of timm's transformer modules, the argument that allows sizes other than the pretraining size."""


class BackboneOutput(NamedTuple):
    """A backbone's features."""

    maps: Tensor
    """(N, channels, H / stride, W / stride), rounded either way."""
    token: Tensor | None = None
    """(N, channels): a transformer's class token."""


class Backbone(nn.Module, ABC):
    """Maps ImageNet-normalized (N, 3, H, W) images of any size to NCHW feature maps.

    Args:
        net: The wrapped network.
        channels: The feature map's channel count.
        stride: The ratio of the input's size to the feature map's.
        mean: The channel means that ``net`` was pretrained with. The input is renormalized to them.
        std: The corresponding standard deviations.
    """

    rescale: Tensor

    def __init__(
        self,
        net: nn.Module,
        *,
        channels: int,
        stride: int,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.net = net
        self.channels = channels
        self.stride = stride
        input_mean, input_std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
        network_mean, network_std = torch.tensor([mean, std])
        self.register_buffer("rescale", torch.stack([input_std, input_mean - network_mean]) / network_std)

    @abstractmethod
    def _compute_features(self, images: Tensor) -> BackboneOutput: ...

    def forward(self, images: Tensor) -> BackboneOutput:
        scale, shift = self.rescale[:, :, None, None].unbind()
        return self._compute_features(images * scale + shift)

    def disable_renormalization(self) -> None:
        """Disable renormalization, because the user has chosen the normalization."""
        self.rescale[0] = 1
        self.rescale[1] = 0

    def get_layer_decay_groups(self, layer_decay: float) -> list[tuple[list[nn.Parameter], float]]:
        """Group the parameters by depth, for layer-wise learning rate decay.

        Returns:
            Each group's parameters and multiplier: ``layer_decay`` to the power of the number of layers above it.

        Raises:
            HAAError: If the backbone is not timm's.
        """
        raise HAAError("layer_decay needs a timm backbone")

    def truncate_blocks(self, depth: int) -> None:
        """Keep only the first ``depth`` blocks.

        Raises:
            HAAError: If the backbone is not a ViT, or has fewer blocks.
        """
        raise HAAError("depth needs a ViT as the backbone")

    def set_drop_path_rate(self, drop_path_rate: float) -> None:
        """Enable stochastic depth (Huang et al. 2016), rising linearly to ``drop_path_rate`` in the last block.

        Raises:
            HAAError: If the backbone is not a ViT.
        """
        raise HAAError("haa.drop_path needs a ViT as the backbone")

    def get_first_block_parameters(self, block_count: int) -> list[nn.Parameter]:
        """Return the parameters of the first ``block_count`` blocks and of all layers before them.

        Raises:
            HAAError: If the backbone is not a ViT, or has fewer blocks.
        """
        raise HAAError("haa.frozen_blocks needs a ViT as the backbone")

    def get_no_decay_parameters(self) -> list[nn.Parameter]:
        """Return the parameters besides norms and biases that get no weight decay, such as position embeddings."""
        return []

    @property
    def is_resnet(self) -> bool:
        return hasattr(self.net, "layer4")

    def remove_last_stride(self) -> None:
        """Set the stride of a ResNet's last stage to 1."""
        remove_stride(self.net.get_submodule("layer4"))
        self.stride //= 2


class TimmBackbone(Backbone):
    """Wraps ``net``, a timm model without a classifier."""

    net: Any  # timm's models share these attributes, but no base class

    def __init__(self, net: Any) -> None:
        config = net.pretrained_cfg
        stride = net.feature_info[-1]["reduction"]
        super().__init__(net, channels=net.num_features, stride=stride, mean=config["mean"], std=config["std"])
        self.prefix_tokens: int | None = getattr(net, "num_prefix_tokens", None)
        self.channels_last = getattr(net, "output_fmt", "NCHW") == "NHWC"
        self.in_patches = bool(_get_dynamic_size_arguments(config["architecture"]))
        self.fused_attentions = [layer for layer in net.modules() if getattr(layer, "fused_attn", False)]

    def _compute_features(self, images: Tensor) -> BackboneOutput:
        if self.in_patches:
            size = [self.stride * max(1, round(int(side) / self.stride)) for side in images.shape[2:]]
            if size != list(images.shape[2:]):
                images = F.interpolate(images, size, mode="bilinear")
        features = self.net.forward_features(images)
        if features.ndim == 3 and self.prefix_tokens is not None:
            patch_tokens = features[:, self.prefix_tokens :]
            maps = patch_tokens.unflatten(1, (images.shape[2] // self.stride, -1)).permute(0, 3, 1, 2)
            return BackboneOutput(maps, features[:, 0] if self.prefix_tokens else None)
        return BackboneOutput(features.permute(0, 3, 1, 2) if self.channels_last else features)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Training on a CPU disables fused attention, whose backward pass is several times slower."""
        for layer in self.fused_attentions:
            layer.fused_attn = not (mode and self.rescale.device.type == "cpu")
        return super().train(mode)

    def get_layer_decay_groups(self, layer_decay: float) -> list[tuple[list[nn.Parameter], float]]:
        from timm.optim import param_groups_layer_decay

        groups = param_groups_layer_decay(self.net, layer_decay=layer_decay, weight_decay_exclude_1d=False)
        return [(group["params"], group["lr_scale"]) for group in groups]

    def truncate_blocks(self, depth: int) -> None:
        if self.prefix_tokens is None or not hasattr(self.net, "blocks"):
            super().truncate_blocks(depth)
        if depth > len(self.net.blocks):
            raise HAAError(f"depth is {depth}, but the backbone has only {len(self.net.blocks)} blocks")
        del self.net.blocks[depth:]

    def set_drop_path_rate(self, drop_path_rate: float) -> None:
        from timm.layers import DropPath

        blocks = [block for block in self.net.modules() if hasattr(block, "drop_path2")]
        if not blocks:
            super().set_drop_path_rate(drop_path_rate)
        for depth, block in enumerate(blocks, 1):
            for name in ("drop_path1", "drop_path2"):
                setattr(block, name, DropPath(drop_path_rate * depth / len(blocks)).train(self.training))

    def get_first_block_parameters(self, block_count: int) -> list[nn.Parameter]:
        if self.prefix_tokens is None or not hasattr(self.net, "blocks"):
            super().get_first_block_parameters(block_count)
        blocks = self.net.blocks
        if block_count > len(blocks):
            raise HAAError(f"haa.frozen_blocks is {block_count}, but the backbone has only {len(blocks)} blocks")
        layers = list(self.net.children())
        first_layers = nn.ModuleList([*layers[: layers.index(blocks)], *blocks[:block_count]])
        return [*self.net.parameters(recurse=False), *first_layers.parameters()]

    def get_no_decay_parameters(self) -> list[nn.Parameter]:
        names = self.net.no_weight_decay() if hasattr(self.net, "no_weight_decay") else ()
        return [parameter for name, parameter in self.net.named_parameters() if name in names]


class ProbedBackbone(Backbone):
    """Wraps a network that declares no channel count or stride, and measures them on one image.

    Args:
        net: The network.
        name: Its name, for error messages.
        method_name: Its method from (N, 3, H, W) images to an (N, C, h, w) feature map.
    """

    def __init__(self, net: nn.Module, name: str, method_name: str) -> None:
        maps = _probe_feature_map(name, net, getattr(net, method_name))
        super().__init__(net, channels=maps.shape[1], stride=round(_PROBE_SIZE[0] / maps.shape[2]))
        self.method_name = method_name

    def _compute_features(self, images: Tensor) -> BackboneOutput:
        return BackboneOutput(getattr(self.net, self.method_name)(images))


class BackboneBuilder(Protocol):
    """Builds the backbones of one library, with the arguments of :func:`build_backbone`."""

    def __call__(self, name: str, *, pretrained: bool, weights: PathLike | None) -> Backbone: ...


BACKBONE_LIBRARIES = Registry[BackboneBuilder]("backbone library")
"""The builders, by the prefix that selects each in a name such as ``torchreid:resnet50``."""


def build_backbone(name: str, *, pretrained: bool = True, weights: PathLike | None = None) -> Backbone:
    """Build a backbone.

    Args:
        name: A timm name such as ``resnet50.tv_in1k``, or a torchreid name such as ``osnet_x1_0``. A name that both
            have is timm's, unless it is written ``torchreid:resnet50``.
        pretrained: Whether to download the pretrained weights, unless ``weights`` is given.
        weights: A file with the pretrained weights.

    Returns:
        The backbone, on the CPU and in training mode.

    Raises:
        HAAError: If the name is unknown, the network gives no feature map or its weights cannot be loaded.
    """
    import timm  # slow to import, and not every command builds a model

    library, separator, network_name = name.partition(":")
    if not separator:
        library = "torchreid" if not timm.is_model(name) and api.has_model(name) else "timm"
        network_name = name
    return BACKBONE_LIBRARIES.get(library)(network_name, pretrained=pretrained, weights=weights)


def _build_torchreid_backbone(name: str, *, pretrained: bool, weights: PathLike | None) -> Backbone:
    network = build_torchreid_model(name, pretrained=pretrained, weights=weights)
    return ProbedBackbone(network, name, remove_head(network, name))


def _build_timm_backbone(name: str, *, pretrained: bool, weights: PathLike | None) -> Backbone:
    network = build_timm_model(name, pretrained=pretrained, weights=weights)
    if not hasattr(network, "feature_info"):
        raise HAAError(f"{name} declares no feature map, so it cannot be a backbone")
    backbone = TimmBackbone(network)
    maps = _probe_feature_map(name, network, lambda images: backbone(images).maps)
    if maps.ndim != 4 or maps.shape[1] != backbone.channels:
        raise HAAError(
            f"{name} cannot be a backbone: expected a feature map of shape (N, {backbone.channels}, H, W), "
            f"got {tuple(maps.shape)}"
        )
    return backbone


BACKBONE_LIBRARIES.register("timm", _build_timm_backbone)
BACKBONE_LIBRARIES.register("torchreid", _build_torchreid_backbone)


@torch.no_grad()
def _probe_feature_map(name: str, network: nn.Module, compute_maps: Callable[[Tensor], Tensor]) -> Tensor:
    network.eval()
    try:
        return compute_maps(torch.zeros(1, 3, *_PROBE_SIZE))
    except (RuntimeError, AssertionError) as error:
        raise HAAError(f"{name} cannot be a backbone, which must take any size ({summarize_error(error)})") from error
    finally:
        network.train()


def _get_dynamic_size_arguments(name: str) -> dict[str, Any]:
    import timm

    module_name = timm.models.model_entrypoint(name).__module__.rpartition(".")[2]
    return dict(_DYNAMIC_SIZE_ARGUMENTS.get(module_name, {}))


def build_timm_model(name: str, *, pretrained: bool = True, weights: PathLike | None = None) -> nn.Module:
    """Build a timm model without its classifier. The arguments and errors are those of :func:`build_backbone`."""
    import timm

    if not timm.is_model(name):
        require_choice("backbone", name, [*timm.list_models(), *api.MODELS])
    arguments = _get_dynamic_size_arguments(name)
    should_download = pretrained and not weights
    try:
        if should_download:
            hub.configure_client()
            arguments |= _get_cached_weights_arguments(name)
        network = timm.create_model(name, pretrained=should_download, num_classes=0, **arguments)
    except Exception as error:
        raise HAAError(
            f"cannot get the pretrained weights of {name} ({summarize_error(error)}); "
            "give a local file as backbone_weights (haa.backbone_weights in a config)"
        ) from error
    if weights:
        file_format.load_pretrained_layers(network, weights, name, allow_new_layers=False)
    return network


def _get_cached_weights_arguments(name: str) -> dict[str, Any]:
    """Point timm at weights that are already in the Hub's cache, so that it sends no request to check for an update."""
    import timm

    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        return {}
    repo_id, _, revision = config.hf_hub_id.partition("@")
    path = hub.find_cached_file(repo_id, config.hf_hub_filename or "model.safetensors", revision=revision or None)
    return {"pretrained_cfg_overlay": {"file": str(path), "custom_load": False}} if path else {}


def remove_stride(stage: nn.Module) -> None:
    """Remove the downsampling from a ResNet stage, in place."""
    for parent in next(stage.children()).modules():
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
            elif isinstance(layer, nn.AvgPool2d):  # the shortcut of the "d" variants
                setattr(parent, name, nn.Identity())
