"""Building torchreid's built-in models, and loading their ImageNet weights safely."""

import contextlib
import sys
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import torch
from torch import Tensor, nn

from haa_plugin.checkpoint import file_format
from haa_plugin.errors import HAAError, require_choice, summarize_error
from haa_plugin.io.files import PathLike
from haa_plugin.torchreid_compat import api

_MIRROR_URL = "https://github.com/rwightman/pytorch-image-models/releases/download/v0.1-cadene/"
_MIRRORED_FILES = (
    "se_resnet50-ce0d4300.pth", "se_resnet101-7e38fcc6.pth", "se_resnet152-d17c99b7.pth", "xception-43020ad28.pth",
)  # fmt: skip
"""Files that torchreid names by plain HTTP, on a server whose certificate has often expired, and that timm hosts."""


def build_torchreid_model(
    name: str, *, num_classes: int = 1, loss: str = "softmax", pretrained: bool = True, weights: PathLike | None = None
) -> nn.Module:
    """Build a model from torchreid's registry.

    Args:
        name: The registered name.
        num_classes: The number of training identities.
        loss: ``softmax`` or ``triplet``.
        pretrained: Whether to download ImageNet weights, unless ``weights`` is given.
        weights: A file with the pretrained layers.

    Returns:
        The model, on the CPU.

    Raises:
        HAAError: If the name is unknown or the weights cannot be loaded.
    """
    require_choice("model", name, api.MODELS)
    should_download = pretrained and not weights
    try:
        with contextlib.redirect_stdout(sys.stderr):
            network = api.MODELS[name](num_classes=num_classes, loss=loss, pretrained=should_download, use_gpu=False)
    except HAAError:
        raise
    except Exception as error:
        if not should_download:
            raise
        raise HAAError(
            f"cannot get the pretrained weights of {name} ({summarize_error(error)}); "
            "give a local file as backbone_weights (haa.backbone_weights in a config)"
        ) from error
    if weights:
        file_format.load_pretrained_layers(network, weights, name, allow_new_layers=True)
    if hasattr(network, "use_gpu"):  # HACNN creates tensors on the device that this flag selects
        network.register_forward_pre_hook(_update_use_gpu)
    return network


def _update_use_gpu(network: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    vars(network)["use_gpu"] = inputs[0].is_cuda


def remove_head(network: nn.Module, name: str) -> str:
    """Remove the layers after a torchreid model's feature map.

    Args:
        network: The model.
        name: Its name, for the error message.

    Returns:
        The name of its method from (N, 3, H, W) images to an (N, C, h, w) feature map.

    Raises:
        HAAError: If it has no such method.
    """
    method_names = [method for method in ("featuremaps", "features") if callable(getattr(network, method, None))]
    if not method_names:
        raise HAAError(f"{name} has no single feature map, so it cannot be a backbone")
    for head_name in ("fc", "classifier"):
        setattr(network, head_name, None)
    return method_names[0]


def load_imagenet_weights(url: str, map_location: object = None) -> dict[str, Tensor]:
    """Replace ``torch.utils.model_zoo.load_url``, which accepts plain HTTP and unpickles arbitrary objects.

    Args:
        url: The URL in torchreid's source. It is fetched over HTTPS, into torch's cache.
        map_location: Passed by torchreid's SqueezeNet. The tensors are always on the CPU.

    Returns:
        The state dict.

    Raises:
        HAAError: If the file is corrupt or unsafe to load. The download's exceptions propagate.
    """
    url_parts = urlsplit(url)
    file_name = PurePosixPath(url_parts.path).name
    path = Path(torch.hub.get_dir(), "checkpoints", file_name)
    if path.exists():
        return file_format.read_checkpoint(path)["state_dict"]
    hash_prefix = None
    if file_name in _MIRRORED_FILES:
        url = _MIRROR_URL + file_name
    elif url_parts.scheme != "https":
        url = url_parts._replace(scheme="https").geturl()
        if hash_match := torch.hub.HASH_REGEX.search(file_name):  # such a server may redirect to plain HTTP
            hash_prefix = hash_match[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.hub.download_url_to_file(url, str(path), hash_prefix)
    try:
        return file_format.read_checkpoint(path)["state_dict"]
    except HAAError:
        path.unlink(missing_ok=True)
        raise
