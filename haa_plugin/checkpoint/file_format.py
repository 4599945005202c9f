"""Reading and writing weights files. Nothing here unpickles arbitrary objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from haa_plugin.checkpoint import compression, download, legacy, migration, pretrained, third_party, unpickling
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike, write_atomically

FORMAT_VERSION = 2
_HEAD_PREFIXES = ("fc.", "classifier.", "head.", "head_dist.", "last_linear.")


def save_checkpoint(path: PathLike, state_dict: Mapping[str, Tensor], **metadata: object) -> None:
    """Write a weights file atomically. torchreid's loaders read the same ``state_dict`` key.

    Args:
        path: The output file.
        state_dict: The weights, on any device.
        **metadata: More entries, of types that ``weights_only=True`` reads.

    Raises:
        HAAError: If the file cannot be written.
    """
    tensors = {key: value.detach().cpu().contiguous() for key, value in state_dict.items()}
    with write_atomically(path) as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **metadata, "state_dict": tensors}, file)
        except RuntimeError as error:  # torch wraps the OSError of a full disk
            raise error.__context__ or error from None


def read_checkpoint(source: PathLike) -> dict[str, Any]:
    """Read a haa-plugin file, a third-party checkpoint or a bare state dict.

    Args:
        source: A pretrained model's name, a path or a URL.

    Returns:
        A checkpoint in the current format, whose ``state_dict`` has finite tensors on the CPU.

    Raises:
        HAAError: If the file is missing, corrupt, unsafe to load or of a newer format.
    """
    path = download.resolve_file(source)
    try:
        with download.evict_on_error(source):
            checkpoint = _parse_checkpoint(_load_content(path))
        for key, value in checkpoint["state_dict"].items():
            if not value.isfinite().all():
                raise HAAError(f"its weight {key} is NaN or infinite")
        return upgrade_checkpoint(checkpoint)
    except HAAError as error:
        raise HAAError(f"{download.redact_url(source)}: {error}") from error


def _parse_checkpoint(content: object) -> dict[str, Any]:
    if not (isinstance(content, dict) and "format_version" in content):
        return third_party.normalize_checkpoint(content)
    if not third_party.is_state_dict(content.get("state_dict")):
        raise HAAError("holds no weights: state_dict must be a non-empty dict of tensors")
    return content | {"state_dict": third_party.unwrap_state_dict(content["state_dict"])}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Decompress a checkpoint, fetching its base model if it has one, and migrate it to the current format.

    Raises:
        HAAError: If it is corrupt or of a newer format, or its base model cannot be downloaded.
    """
    version = checkpoint.get("format_version", 0)
    if not isinstance(version, int):
        raise HAAError(f"format_version must be an integer, got {version!r}")
    if version > FORMAT_VERSION:
        raise HAAError(f"format version {version} needs a newer haa-plugin")
    try:
        if "row_scales" in checkpoint:
            checkpoint = dict(checkpoint)
            base_state_dict = {}
            if "lender" in checkpoint:
                base_state_dict = read_checkpoint(pretrained.BASE_WEIGHTS[checkpoint.pop("lender")])["state_dict"]
            checkpoint = compression.decompress_checkpoint(checkpoint, base_state_dict)
        return migration.migrate_checkpoint(checkpoint)
    except HAAError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise HAAError(f"a corrupt file of format version {version}") from error


def _load_content(path: Path) -> object:
    try:
        return load_file(path) if path.suffix == ".safetensors" else unpickling.load_torch_file(path)
    except legacy.UnsafeGlobalError as error:
        raise HAAError(f"holds objects that are unsafe to load ({error}); save only the state dict") from error
    except Exception as error:
        raise HAAError("not a weights file, or a corrupt one") from error


def load_weights(
    module: nn.Module,
    state_dict: Mapping[str, Tensor],
    source: PathLike,
    module_name: str,
    *,
    keep: tuple[str, ...] = (),
) -> None:
    """Load all of a module's weights, or none.

    Args:
        module: The module to fill.
        state_dict: The weights.
        source: Their file, for the error message.
        module_name: The module's name, for the error message.
        keep: Prefixes of the keys that keep their current values.

    Raises:
        HAAError: If any other key or shape differs.
    """
    current = module.state_dict()
    merged = {
        key: value for key, value in current.items() if key.endswith("num_batches_tracked") or key.startswith(keep)
    }
    merged |= {key: value for key, value in state_dict.items() if not key.startswith(keep)}
    mismatched_keys = sorted(current.keys() ^ merged.keys())
    if not mismatched_keys:
        mismatched_keys = [key for key in current if current[key].shape != merged[key].shape]
    if mismatched_keys:
        raise HAAError(
            f"{download.redact_url(source)}: these weights do not belong to {module_name} "
            f"({len(mismatched_keys)} differ, such as {mismatched_keys[0]})"
        )
    module.load_state_dict(merged)


def load_pretrained_layers(network: nn.Module, source: PathLike, network_name: str, *, allow_new_layers: bool) -> None:
    """Load a pretrained network's weights, except for the classification heads that do not match.

    Args:
        network: The network to fill.
        source: The weights file or URL.
        network_name: The network's name, for the error message.
        allow_new_layers: Whether children after the first may be absent from the file.

    Raises:
        HAAError: If the file is unreadable or belongs to another network.
    """
    current = network.state_dict()
    stored = read_checkpoint(source)["state_dict"]
    matching_keys = {key for key in current.keys() & stored.keys() if current[key].shape == stored[key].shape}
    keep = [key for key in {*current, *stored} - matching_keys if key.startswith(_HEAD_PREFIXES)]
    if allow_new_layers:
        stored_children = {key.split(".")[0] for key in stored} & {key.split(".")[0] for key in current}
        keep += [f"{name}." for name, _ in list(network.named_children())[1:] if name not in stored_children]
    load_weights(network, stored, source, network_name, keep=tuple(keep))
