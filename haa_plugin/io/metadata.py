"""The record of an image and its metadata, shared by datasets, galleries and adaptation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from haa_plugin.errors import HAAError
from haa_plugin.utils.ids import normalize_id
from haa_plugin.utils.timestamps import TimestampLike, parse_timestamp

Id = str | int
Tags = Mapping[str, str | float]
Clothing = Literal["black", "white", "other"]

INTEGER_ID_RANGE = range(-(2**63), 2**64)
"""The union of int64 and uint64."""


def validate_id(value: object, parameter: str) -> Id:
    """Validate a camera or track id.

    Args:
        value: A non-blank string, or an integer in ``INTEGER_ID_RANGE``. Trackers give integral floats and
            0-dimensional arrays, which are converted.
        parameter: The name of the id in error messages.

    Returns:
        The id as a ``str`` or an ``int``.

    Raises:
        HAAError: If ``value`` is anything else.
    """
    if getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, str) and value.strip():
        return value.encode(errors="backslashreplace").decode()
    is_integer = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value) and value.is_integer())
    if is_integer and (integer := int(value)) in INTEGER_ID_RANGE:  # type: ignore[call-overload]
        return integer
    raise HAAError(f"{parameter} must be a str or an int in [-2**63, 2**64), got {value!r:.60}")


def get_id_key(value: object) -> str:
    """Return the string by which camera and track ids are compared, which is equal for 7, ``"7"`` and ``"007"``."""
    text = normalize_id(str(value))
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def is_collection(value: object) -> bool:
    """Return whether ``value`` is a collection of values, as opposed to one string, mapping or scalar."""
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping) and getattr(value, "ndim", 1) > 0


def validate_tags(tags: object) -> dict[str, str | float]:
    """Return a validated copy of ``tags``.

    Raises:
        HAAError: If ``tags`` is not a mapping from strings to strings or numbers.
    """
    if not isinstance(tags, Mapping) or not all(
        isinstance(name, str) and isinstance(value, str | int | float) for name, value in tags.items()
    ):
        raise HAAError(f"tags must map strings to strings or numbers, got {tags!r:.60}")
    return dict(tags)


@dataclass(frozen=True)
class ImageMetadata:
    """The camera, track, timestamp and tags of an image. ``stored | update`` merges two of them."""

    camera: Id | None = None
    track: Id | None = None
    time: datetime | None = None
    tags: Tags = field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls, camera: object = None, track: object = None, time: TimestampLike | None = None, tags: object = None
    ) -> Self:
        """Validate and convert a user's arguments, each of which may be ``None``.

        Raises:
            HAAError: If an argument is malformed.
        """
        return cls(
            None if camera is None else validate_id(camera, "camera"),
            None if track is None else validate_id(track, "track"),
            None if time is None else parse_timestamp(time),
            {} if tags is None else validate_tags(tags),
        )

    def __or__(self, update: Self) -> Self:
        values: dict[str, Any] = {name: value for name, value in vars(update).items() if value is not None}
        values["tags"] = {**self.tags, **update.tags}
        return replace(self, **values)


class ImageRecord(NamedTuple):
    """An image, or a box in an image, with its labels. Ids are strings; torchreid's integers are assigned last.

    Attributes:
        path: The image file.
        person: The identity, compared as a string: ``007`` and ``7`` differ.
        camera: The camera id, compared by :func:`get_id_key`.
        track: The track id, compared by :func:`get_id_key`.
        clothing: ``black`` (``white`` in ``white_reid``) for identities whose clothing is uninformative.
        crop: For a partial crop, its ground-truth box in fractions of the full-body canvas.
        box: The person's (x1, y1, x2, y2) in pixels of the file, or ``None`` for the entire image.
        time: The timestamp, in local time if it is naive.
        tags: The remaining columns or layout fields, as (name, value) pairs so that the record is hashable.
    """

    path: str
    pid: str | None = None
    camera: str | None = None
    track: str | None = None
    clothing: Clothing | None = None
    crop: tuple[float, ...] | None = None
    box: tuple[float, ...] | None = None
    time: datetime | None = None
    tags: tuple[tuple[str, str], ...] = ()

    @property
    def metadata(self) -> ImageMetadata:
        """The fields that a gallery stores and updates."""
        return ImageMetadata(self.camera, self.track, self.time, dict(self.tags))
