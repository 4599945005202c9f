"""Comparison of tag names, which is independent of case and separators."""

import re
from functools import lru_cache

from haa_plugin.io.csv import get_column_names
from haa_plugin.io.metadata import Tags

_FRAME_TAGS = frozenset({"frame", "frameid", "frameidx", "frameindex", "frameno", "framenum", "framenumber"})


@lru_cache(1024)
def get_tag_key(name: str) -> str:
    """Return one key for ``Case No``, ``case-no``, ``CaseNo`` and ``tag_case_no``."""
    return re.sub(r"^tag[\s_-]+|[\s_-]+", "", name.strip().casefold())


@lru_cache(1024)
def _get_column_key(name: str) -> str:
    """Return the key under which a CSV column is stored: ``person`` for the header ``person_id``."""
    return get_tag_key(get_column_names([name])[0])


def find_tag_values(tags: Tags, name: str) -> list[str | float]:
    """Return the values of the tags that ``name`` refers to, as a tag name or else as a CSV header."""
    for key in (get_tag_key(name), _get_column_key(name)):
        if values := [value for stored_name, value in tags.items() if get_tag_key(stored_name) == key]:
            return values
    return []


def merge_tags(stored_tags: Tags, new_tags: Tags) -> dict[str, str | float]:
    """Return both sets of tags, where a new tag replaces every other spelling of its name."""
    new_keys = set(map(get_tag_key, new_tags))
    return {name: value for name, value in stored_tags.items() if get_tag_key(name) not in new_keys} | dict(new_tags)


def is_frame_tag(name: str) -> bool:
    return get_tag_key(name) in _FRAME_TAGS


def find_frame_number(tags: Tags) -> int | None:
    """Return the integer value of a ``frame`` tag, if there is one."""
    for name, value in tags.items():
        if is_frame_tag(name) and (match := re.fullmatch(r"(\d{1,18})(\.0*)?", str(value).strip())):
            return int(match[1])
    return None
