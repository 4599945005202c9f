"""Resolving a weights source to a local file. A URL is downloaded once into the cache. Imports no torch.

A source is a pretrained model's name; or a path, an ``hf://`` URI, a Google Drive link or an HTTPS URL, optionally
followed by ``#sha256=HEX``.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from haa_plugin.checkpoint import hub, pretrained
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike, get_cache_path, get_cached_directory, hash_file

if TYPE_CHECKING:
    import requests

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_DRIVE_HOST = "drive.google.com"
_GRAPH_EXTENSIONS = (".onnx", ".xml")
_TIMEOUT_SECONDS = 60


class _Source(NamedTuple):
    location: str
    checksum: str
    """The expected SHA-256 in lowercase, or an empty string."""


def is_url(source: PathLike) -> bool:
    """Return whether ``source`` is a URL or an ``hf://`` URI."""
    return isinstance(source, str) and "://" in source


def redact_url(source: PathLike) -> str:
    """Return ``source`` without its password and query, which may hold tokens.

    The query of a Google Drive link is only the file's id, and is kept.
    """
    text = os.fspath(source)
    if not is_url(source) or text.startswith((hub.PROTOCOL, f"https://{_DRIVE_HOST}/")):
        return text
    without_credentials = re.sub(r"://[^/]*@", "://", text)
    return re.sub(r"\?[^#]*", "", without_credentials)


def get_portable_source(source: PathLike) -> str:
    """Return a source that finds the same weights from any working directory and holds no secret.

    For a URL with a password or a query, that is the path of the cached copy.
    """
    if version := pretrained.resolve_version(source):
        return version
    if not is_url(source):
        return os.path.abspath(os.path.expanduser(source))
    return os.fspath(source) if redact_url(source) == source else str(resolve_file(source))


def resolve_file(source: PathLike) -> Path:
    """Resolve a weights source, downloading it unless it is cached.

    Args:
        source: See the module's docstring.

    Returns:
        The path of an existing file. A downloaded ``.onnx`` or ``.xml`` file keeps its name.

    Raises:
        HAAError: If the file is missing, the download fails or the checksum differs.
    """
    if version := pretrained.resolve_version(source):
        return pretrained.get_bundled_path(version)
    location, checksum = _parse_source(source)
    path = _fetch_url(_Source(location, checksum)) if is_url(location) else Path(location).expanduser()
    if not path.is_file():
        raise HAAError(f"{redact_url(location)}: no such weights file")
    if checksum and (actual_checksum := hash_file(path)) != checksum:
        evict_download(source)
        raise HAAError(f"{redact_url(location)}: its sha256 is {actual_checksum}, expected {checksum}")
    return path


def fetch_sidecar(source: PathLike, relative_path: str) -> Path:
    """Resolve a file that holds a graph's weights, such as ``model.bin`` or ``model.onnx.data``.

    Args:
        source: The graph's path or URL. The sidecar's URL has the same credentials and query.
        relative_path: The sidecar's path, relative to the graph's directory.

    Returns:
        The sidecar's path, in the directory of the graph's local file.

    Raises:
        HAAError: If ``relative_path`` leaves that directory, the file is missing or the download fails.
    """
    parsed_source = _parse_source(source)
    location = parsed_source.location
    windows_path = PureWindowsPath(relative_path)  # splits on both separators
    if windows_path.anchor or ".." in windows_path.parts or not windows_path.parts:
        raise HAAError(
            f"{redact_url(location)}: external data must be inside the graph's directory, got {relative_path!r}"
        )
    if not is_url(location):
        path = Path(location).expanduser().parent / relative_path
        if not path.is_file():
            raise HAAError(f"{path}: no such weights file")
        return path
    path = _fetch_url(parsed_source).parent / relative_path
    if not path.is_file():
        sidecar_url = _join_url(location, relative_path)
        with _wrap_download_errors(sidecar_url):
            _download_sidecar(sidecar_url, path, parsed_source)
    return path


def evict_download(source: PathLike) -> None:
    """Delete the cached copy of a URL and its sidecars, so that it is downloaded again. Local files are kept."""
    if not is_url(source):
        return
    parsed_source = _parse_source(source)
    shutil.rmtree(get_cache_path(_get_cache_prefix(parsed_source.location), parsed_source), ignore_errors=True)
    if parsed_source.location.startswith(hub.PROTOCOL):
        with suppress(OSError):  # a read-only cache must not hide the error that caused the eviction
            hub.evict_files(parsed_source)


@contextmanager
def evict_on_error(source: PathLike) -> Iterator[None]:
    """Call :func:`evict_download` if the block, which parses the file of ``source``, raises an exception."""
    try:
        yield
    except Exception:
        evict_download(source)
        raise


def _parse_source(source: PathLike) -> _Source:
    location, separator, checksum = os.fspath(source).partition("#sha256=")
    if separator and not re.fullmatch(r"[0-9a-fA-F]{64}", checksum):
        raise HAAError(f"{redact_url(location)}: sha256 must be 64 hexadecimal digits, got {checksum[:80]!r}")
    return _Source(location, checksum.lower())


def _get_file_name(url: str) -> str:
    return PureWindowsPath(unquote(urlsplit(url).path)).name


def _get_cache_prefix(url: str) -> str:
    return "graph" if _get_file_name(url).lower().endswith(_GRAPH_EXTENSIONS) else "weights"


def _join_url(graph_url: str, relative_path: str) -> str:
    relative_path = PurePosixPath(relative_path).as_posix()
    if graph_url.startswith(hub.PROTOCOL):
        return f"{graph_url.rpartition('/')[0]}/{relative_path}"
    url = urlsplit(graph_url)
    return url._replace(path=f"{url.path.rpartition('/')[0]}/{quote(relative_path)}").geturl()


@contextmanager
def _wrap_download_errors(url: str) -> Iterator[None]:
    """The three clients have their own exceptions, whose messages quote the URL with its token."""
    try:
        yield
    except HAAError:
        raise
    except Exception as error:
        status_code = getattr(getattr(error, "response", None), "status_code", "")
        cause = f"{type(error).__name__} {status_code}".strip()
        raise HAAError(f"{redact_url(url)}: cannot download ({cause})") from None


def _fetch_url(source: _Source) -> Path:
    url = source.location
    with _wrap_download_errors(url):
        prefix = _get_cache_prefix(url)
        if prefix == "graph":  # copied even from the Hub's cache, since runtimes reject symlinks as external data
            file_name = _get_file_name(url)
        elif url.startswith(hub.PROTOCOL):
            return hub.fetch_file(url, source)
        else:
            file_name = "weights.safetensors" if _get_file_name(url).endswith(".safetensors") else "weights"
        directory = get_cached_directory(
            prefix, source, lambda directory: _download_file(url, directory / file_name, source)
        )
        return directory / file_name


def _download_sidecar(url: str, output_path: Path, source: _Source) -> None:
    from filelock import FileLock

    output_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = Path(f"{output_path}.unfinished")
    with FileLock(f"{output_path}.lock"):
        if not output_path.exists():
            _download_file(url, temporary_path, source)
            temporary_path.replace(output_path)


def _download_file(url: str, output_path: Path, source: _Source) -> None:
    """Download ``url``, which is that of ``source`` or of one of its sidecars."""
    if url.startswith(hub.PROTOCOL):
        shutil.copyfile(hub.fetch_file(url, source), output_path)
        return
    has_checksum = bool(source.checksum) and url == source.location
    _validate_scheme(url, has_checksum)
    if urlsplit(url).hostname == _DRIVE_HOST:
        _download_from_drive(url, output_path)
    else:
        _download_over_http(url, output_path, has_checksum)


def _validate_scheme(url: str, has_checksum: bool) -> None:
    url_parts = urlsplit(url)
    is_http_allowed = has_checksum or url_parts.hostname in _LOOPBACK_HOSTS
    if not (url_parts.scheme == "https" or (url_parts.scheme == "http" and is_http_allowed)):
        raise HAAError(f"{redact_url(url)}: use an https or hf:// URL; plain http needs #sha256=... and a single file")


def _download_from_drive(url: str, output_path: Path) -> None:
    import gdown

    file_id = re.search(r"(?:/d/|[?&]id=)([\w-]+)", url)
    if not file_id or not gdown.download(id=file_id[1], output=str(output_path), quiet=True):
        raise HAAError(f"{url}: expected the link of a shared Google Drive file")


def _download_over_http(url: str, output_path: Path, has_checksum: bool) -> None:
    import pooch

    def validate_response(response: "requests.Response", **_: object) -> None:
        if response.is_redirect:  # checked before the redirect is followed
            _validate_scheme(urljoin(response.url, response.headers["Location"]), has_checksum)
        elif response.status_code == 200 and "text/html" in response.headers.get("Content-Type", ""):
            raise HAAError(f"{redact_url(url)}: expected a weights file, got a web page")

    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=2**20, hooks={"response": validate_response})
    downloader(url, output_path, None)
