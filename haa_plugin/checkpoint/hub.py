"""Files of the Hugging Face Hub, fetched without telemetry or update checks. Imports no torch."""

import os
import shutil
from pathlib import Path

from haa_plugin.errors import HAAError
from haa_plugin.io.files import get_cache_path, hash_value

PROTOCOL = "hf://"
_DEFAULT_FILE_NAME = "model.pth"
_MAX_TIMEOUT_SECONDS = 24 * 86400


def configure_client() -> None:
    """Disable the telemetry of ``huggingface_hub``, and clamp its timeout.

    With telemetry on, the client contacts the Hub even for a cached file. Mirrors set ``HF_HUB_ETAG_TIMEOUT`` to
    decades to mean "no limit", and the client fails on more than 24 days.
    """
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    os.environ.setdefault("HF_XET_TELEMETRY_ENABLED", "0")  # huggingface_hub 1.x does not pass its setting to hf_xet
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def find_cached_file(
    repo_id: str, file_name: str, *, revision: str | None = None, repo_type: str = "model"
) -> Path | None:
    """Return the path of a repository's file in the Hub's cache, or None. Sends no request."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo_id, file_name, revision=revision, repo_type=repo_type)
    return Path(path) if isinstance(path, str) else None


def fetch_file(uri: str, cache_key: object) -> Path:
    """Return a file from the Hub's cache, downloading it only if it is missing or invalidated.

    Args:
        uri: ``hf://[type/]owner/repo[@revision][/file]``. The default file is ``model.pth``.
        cache_key: The JSON-serializable key that :func:`evict_files` takes.

    Returns:
        The path in the Hub's cache.

    Raises:
        HAAError: If ``uri`` is malformed or names a bucket. The client's own exceptions propagate.
    """
    import huggingface_hub

    try:
        location = huggingface_hub.parse_hf_uri(uri)
    except ValueError as error:
        raise HAAError(f"{uri}: expected hf://owner/repo[@revision]/file ({error})") from error
    if location.type == "bucket":
        raise HAAError(f"{uri}: expected a file in a repository, got a bucket")
    file_name = location.path_in_repo or _DEFAULT_FILE_NAME
    refresh_marker = get_cache_path("invalidated", cache_key) / hash_value(uri)
    is_invalidated = refresh_marker.parent.exists() and not refresh_marker.exists()
    path = find_cached_file(location.id, file_name, revision=location.revision, repo_type=location.type)
    if path and not is_invalidated:
        return path
    configure_client()
    downloaded_path = huggingface_hub.hf_hub_download(
        location.id, file_name, revision=location.revision, repo_type=location.type, force_download=bool(path)
    )
    if is_invalidated:
        refresh_marker.touch()
    return Path(downloaded_path)


def evict_files(cache_key: object) -> None:
    """Make :func:`fetch_file` download each file of ``cache_key`` once more.

    Other programs share the Hub's cache, so nothing is deleted from it.
    """
    marker_directory = get_cache_path("invalidated", cache_key)
    shutil.rmtree(marker_directory, ignore_errors=True)
    marker_directory.mkdir(parents=True, exist_ok=True)
