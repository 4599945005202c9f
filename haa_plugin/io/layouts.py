"""Labels from the paths in a directory tree: by a user's pattern, or by a standard layout if that is unambiguous."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from haa_plugin.errors import HAAError
from haa_plugin.utils import timestamps
from haa_plugin.utils.ids import canonicalize_id

FIELDS = ("person", "camera", "track", "split")
SPLITS = {
    "train": "train", "training": "train", "bounding_box_train": "train", "bbox_train": "train",
    "query": "query", "probe": "query",
    "gallery": "gallery", "bounding_box_test": "gallery",
    "test": "test", "testing": "test", "bbox_test": "test",
    "val": "val", "valid": "val", "validation": "val",
}  # fmt: skip
MARKET_NAME = re.compile(r"(?P<person>.+?)_c(?P<camera>\d+)", re.IGNORECASE)

PathComponents = dict[Path, tuple[str, ...]]
"""The directory names and the file name of each image, relative to some directory."""
PathFields = dict[Path, dict[str, str]]
"""The values of each image's fields by name."""

_MARKET_LAYOUT = "{person}_c{camera}*"
_TOKEN_PATTERN = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_MARS_NAME = re.compile(r"\d+C\d+T\d+F\d+", re.IGNORECASE)
_DATE_NAME = re.compile(r"(19|20)\d\d[-_.]?(0\d|1[0-2])[-_.]?[0-3]\d([-_ T]?[\d_.:-]*)|1\d{9}(\d{3})?")
_DATE_OR_FRAME_NAME = re.compile(rf"{_DATE_NAME.pattern}|(frame|img|image|dsc)[-_ ]?\d+", re.IGNORECASE)
_CAMERA_NAME = re.compile(r"(.*[-_ ])?(c|cam|camera|view|ch|channel)[-_ ]?\d+|cam(era)?[-_ ].+", re.IGNORECASE)
_RECORDING_NAME = re.compile(r"(track(let)?|trk|video|clip|seq(uence)?|day|batch|part|session)[-_ ]?\d+", re.IGNORECASE)


class Layout:
    """A pattern for relative paths, such as ``{camera}/{person}/*``.

    ``*`` matches any text within a name and ``**/`` any directories. Matching is case-insensitive, and the file
    extension is optional.

    Args:
        pattern: The pattern.
        allowed_fields: The fields that ``pattern`` may contain.

    Raises:
        HAAError: If ``pattern`` has no field, or one that is not allowed.
    """

    def __init__(self, pattern: str, allowed_fields: Sequence[str] = FIELDS) -> None:
        self.pattern = pattern
        self.allowed_fields = allowed_fields
        self.fields: list[str] = []
        tokens = [token for token in _TOKEN_PATTERN.split(pattern.replace("\\", "/").removeprefix("./")) if token]
        regex = "".join(self._convert_token(tokens, index) for index in range(len(tokens)))
        self._regex = re.compile(regex, re.IGNORECASE)
        if not self.fields:
            raise HAAError(f"layout must have a field such as {{person}}, {{camera}} or {{track}}, got {pattern!r}")

    def parse(self, relative_path: Path) -> dict[str, str] | None:
        """Return the fields of ``relative_path``, or ``None`` if it does not match."""
        for candidate in (relative_path.with_suffix(""), relative_path):
            if match := self._regex.fullmatch(candidate.as_posix()):
                return {name: match[name] for name in self.fields}
        return None

    def _convert_token(self, tokens: list[str], index: int) -> str:
        token = tokens[index]
        if not _TOKEN_PATTERN.fullmatch(token):
            return re.escape(token)
        if token.startswith("*"):
            return "(?:[^/]+/)*" if token == "**/" else "[^/]*?"
        name = token[1:-1].lower()
        if re.sub(r":\w+$", ":NAME", name, flags=re.ASCII) not in self.allowed_fields:
            raise HAAError(f"layout {self.pattern!r} has {token}, which is not one of {', '.join(self.allowed_fields)}")
        name = name.replace(":", "_")
        if name in self.fields:
            return f"(?P={name})"
        self.fields.append(name)
        if name == "time":
            precedes_field = re.match(r"[^*{/]+\{", "".join(tokens[index + 1 :]))
            return rf"(?<!\d)(?P<time>{timestamps.PATTERN_BEFORE_FIELD if precedes_field else timestamps.PATTERN})"
        neighbors = tokens[max(0, index - 1) : index] + tokens[index + 1 : index + 2]
        if any(map(_TOKEN_PATTERN.fullmatch, neighbors)) and tokens[index - 1] != "**/":
            # No literal text delimits the field, so it is one number or one word.
            return rf"(?P<{name}>(?<!\d)-?\d++|(?<![^\W\d_])[^\W\d_]++)"
        return f"(?P<{name}>[^/]+?)"


class ParsedLayout(NamedTuple):
    """The fields of each image, a description of the layout, and the subdirectories that were ignored."""

    fields: PathFields
    description: str
    ignored_directories: Sequence[str] = ()


class AmbiguousLayoutError(Exception):
    """Raised when a tree needs a pattern. It carries the cause, candidate patterns and an example path."""

    def __init__(self, cause: str, *patterns: str, example: Path | None = None) -> None:
        self.cause = cause
        self.patterns = patterns
        self.example = example


def parse_paths(directory: Path, paths: list[Path], layout: Layout) -> ParsedLayout:
    """Parse paths with a user's pattern.

    Args:
        directory: The directory that ``layout`` is relative to.
        paths: Images below ``directory``.
        layout: The pattern.

    Returns:
        The fields of every path.

    Raises:
        HAAError: If a path does not match.
    """
    results = {path: layout.parse(path.relative_to(directory)) for path in paths}
    if mismatches := [path for path, fields in results.items() if fields is None]:
        hint = ""
        if "time" in layout.fields:
            hint = "; {time} takes the entire timestamp, so match a counter after a date with {tag:NAME}"
        raise HAAError(
            f"{mismatches[0]}: does not fit the layout {layout.pattern!r} "
            f"({len(mismatches)} of {len(paths)} paths do not){hint}"
        )
    return ParsedLayout({path: fields for path, fields in results.items() if fields}, f"by the layout {layout.pattern}")


def detect_layout(directory: Path, paths: list[Path]) -> ParsedLayout:
    """Parse Market-style names or one directory per identity, either of which may be inside split directories.

    Args:
        directory: The root of the tree.
        paths: The images below ``directory``.

    Returns:
        The fields of every path that belongs to a split.

    Raises:
        HAAError: If the tree has another layout or is ambiguous. The message lists candidate patterns.
    """
    components = {path: path.relative_to(directory).parts for path in paths}
    prefix = ""
    while all(len(parts) > 1 for parts in components.values()):  # an unpacked archive adds enclosing directories
        first_name, *other_names = {parts[0] for parts in components.values()}
        if other_names or first_name.lower() in SPLITS:
            break
        prefix += f"{first_name}/"
        components = {path: parts[1:] for path, parts in components.items()}
    split_names, ignored_names = _find_split_directories(directory / prefix, components)
    if not split_names:
        return _parse_split(directory, prefix, components)
    fields: PathFields = {}
    descriptions = set()
    for split in split_names:
        split_components = {path: parts[1:] for path, parts in components.items() if parts[0] == split}
        parsed = _parse_split(directory, prefix + "{split}/", split_components)
        fields |= {path: path_fields | {"split": split} for path, path_fields in parsed.fields.items()}
        descriptions.add(parsed.description)
    return ParsedLayout(fields, f"{' and '.join(sorted(descriptions))}, in {', '.join(split_names)}", ignored_names)


def _find_split_directories(directory: Path, components: PathComponents) -> tuple[list[str], list[str]]:
    """Return the names of the split directories, and of their siblings."""
    names = sorted({parts[0] for parts in components.values()})
    split_names = [name for name in names if name.lower() in SPLITS]
    other_names = [name for name in names if name.lower() not in SPLITS]
    if len(split_names) != 1 or not other_names:
        return split_names, other_names
    if SPLITS[split_names[0].lower()] == "train" or any(len(parts) > 2 for parts in components.values()):
        raise HAAError(
            f"{directory / other_names[0]}: is next to a split directory; rename it to train, test, query or gallery"
        )
    return [], []  # an identity can be named Val


def _parse_split(directory: Path, prefix: str, components: PathComponents) -> ParsedLayout:
    """Parse one split, or a tree without splits. ``prefix`` is the layout from ``directory`` to it."""
    try:
        return _parse_by_depth(components)
    except AmbiguousLayoutError as error:
        example = (error.example or next(iter(components))).relative_to(directory)
        suggestions = "".join(f"\n  --layout {shlex.quote(prefix + pattern)}" for pattern in error.patterns)
        raise HAAError(
            f"{directory}: {error.cause}. Specify how to parse paths such as {example} "
            f"with --layout (layout= in Python, haa.layout in a config). For example:{suggestions}"
        ) from None


def _parse_by_depth(components: PathComponents) -> ParsedLayout:
    depths = {len(parts) - 1 for parts in components.values()}
    if all(_MARS_NAME.match(parts[-1]) for parts in components.values()):
        raise AmbiguousLayoutError(
            "the file names contain cameras and tracks", "**/{person}C{camera}T{track}F*", "**/{person}/*"
        )
    if len(depths) > 1:
        shallowest_path = min(components, key=lambda path: len(components[path]))
        raise AmbiguousLayoutError(
            "the images are at different depths", "{person}/**/*", f"**/{_MARKET_LAYOUT}", example=shallowest_path
        )
    if depths == {0}:
        return ParsedLayout(_parse_file_names(components), "by Market-style names")
    if depths == {1}:
        return ParsedLayout(_parse_directory_names(components), "as one directory per identity")
    parents = "*/" * (max(depths) - 2)
    layouts = ("{camera}/{person}/*", "{person}/{camera}/*", "{person}/{track}/*", "{camera}/{track}/*")
    raise AmbiguousLayoutError("any directory level could be the identity", *(parents + layout for layout in layouts))


def _match_market_names(components: PathComponents) -> PathFields:
    return {path: match.groupdict() for path in components if (match := MARKET_NAME.match(path.name))}


def _parse_file_names(components: PathComponents) -> PathFields:
    fields = _match_market_names(components)
    if mismatches := components.keys() - fields.keys():
        cause = "a file name does not start with <person>_c<camera>"
        raise AmbiguousLayoutError(cause, "{person}_*", "{camera}_{person}_*", example=min(mismatches))
    if _is_majority_match(_DATE_OR_FRAME_NAME, {path_fields["person"] for path_fields in fields.values()}):
        cause = "the file names start with dates or frame numbers, not with identities"
        raise AmbiguousLayoutError(cause, "*_c{camera}_{person}*", _MARKET_LAYOUT)
    return fields


def _parse_directory_names(components: PathComponents) -> PathFields:
    name_fields = _match_market_names(components)
    directory_names = {parts[0] for parts in components.values()}
    has_market_names = len(name_fields) == len(components)
    if any(_is_majority_match(pattern, directory_names) for pattern in (_CAMERA_NAME, _RECORDING_NAME, _DATE_NAME)):
        layouts = [f"*/{_MARKET_LAYOUT}"] if has_market_names else ["{camera}/{person}_*", "{track}/*"]
        raise AmbiguousLayoutError("the directories are named like cameras, tracks or dates", *layouts, "{person}/*")
    if not has_market_names:
        if _has_recurring_prefixes(components):
            cause = "either the directories or the file names could be the identities"
            raise AmbiguousLayoutError(cause, "{person}/*", "{camera}/{person}_*")
        return {path: {"person": parts[0]} for path, parts in components.items()}
    pairs = {(components[path][0], canonicalize_id(fields["person"])) for path, fields in name_fields.items()}
    prefixes = {prefix for _, prefix in pairs}
    is_consistent = len(pairs) == len(prefixes) == len(directory_names)
    is_not_identity = len(prefixes) in (1, len(components)) or _is_majority_match(_DATE_OR_FRAME_NAME, prefixes)
    if not (is_consistent or is_not_identity):
        cause = "the directories and the file names give different identities"
        raise AmbiguousLayoutError(cause, "{person}/*_c{camera}*", f"*/{_MARKET_LAYOUT}")
    return {path: {"person": parts[0], "camera": name_fields[path]["camera"]} for path, parts in components.items()}


def _has_recurring_prefixes(components: PathComponents) -> bool:
    """Return whether many file name prefixes recur in few directories, as identities do in ``door/anna_1.jpg``."""
    pairs = {(directory_name, file_name.partition("_")[0]) for directory_name, file_name in components.values()}
    directory_names, prefixes = map(set, zip(*pairs, strict=True))
    is_recurring = len(directory_names) < len(prefixes) < len(pairs) <= len(components) / 2
    return is_recurring and not _is_majority_match(_DATE_OR_FRAME_NAME, prefixes)


def _is_majority_match(pattern: re.Pattern[str], names: set[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(name)) for name in names) > len(names)
