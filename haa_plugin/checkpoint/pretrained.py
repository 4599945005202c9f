"""The packaged pretrained models. A version's weights never change, since galleries depend on them."""

from pathlib import Path

from haa_plugin.io.files import PathLike

DEFAULT_MODEL = "haa_small"
LATEST_VERSIONS = {"haa_small": "haa_small_v2", "haa_base": "haa_base_v2"}
"""The version that each unversioned name resolves to."""
VERSIONS = ("haa_small_v1", "haa_small_v2", "haa_base_v1", "haa_base_v2")
BASE_WEIGHTS = {
    "vit_small_patch14_dinov2.lvd142m": "hf://timm/vit_small_patch14_dinov2.lvd142m"
    "@4610ca143709d58a633b6397a74412c2c3842454/model.safetensors"
    "#sha256=04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    "vit_base_patch14_dinov2.lvd142m": "hf://timm/vit_base_patch14_dinov2.lvd142m"
    "@4685c99dabffe5affac90bd99dbffd25801ae58d/model.safetensors"
    "#sha256=55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
}
"""The base models that a file may store a weight delta against. A file stores a key, so it cannot choose a URL."""


def resolve_version(source: PathLike) -> str | None:
    """Resolve a pretrained model's name to its version.

    Args:
        source: A weights source. A file that has a model's name is written ``./haa_small``.

    Returns:
        A version such as ``haa_small_v2``, or None if ``source`` is not a pretrained model's name.
    """
    if not isinstance(source, str):
        return None
    version = LATEST_VERSIONS.get(source, source)
    return version if version in VERSIONS else None


def get_bundled_path(name: str) -> Path:
    """Return the path of the packaged weights of a version or an auxiliary model. Its card has the suffix ``.md``."""
    return Path(__file__).parents[1] / "weights" / f"{name}.pth"
