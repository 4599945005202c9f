"""The preprocessing of a third-party graph, as its source declares it after ``#``."""

import re
from dataclasses import dataclass

from haa_plugin.errors import HAAError
from haa_plugin.utils.constants import IMAGENET_MEAN, IMAGENET_STD

type ChannelValues = tuple[float, ...]

PIXEL_RANGE = ((0, 0, 0), (1 / 255,) * 3)
_NAMED_NORMALIZATIONS = {
    "0-255": PIXEL_RANGE,
    "0-1": ((0, 0, 0), (1, 1, 1)),
    "-1-1": ((0.5,) * 3, (0.5,) * 3),
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_FIELD_PATTERN = re.compile(
    r"(?:(?P<order>rgb|bgr)|(?P<range>0-255|0-1|-1-1|imagenet)|(?P<size>\d+x\d+)"
    rf"|(?P<key>mean|std)=[(\[]?(?P<values>{_NUMBER}(?:,{_NUMBER})*)[)\]]?)(?:,|$)"
)
_USAGE = (
    "declare its input after #, as in #bgr,0-255,256x128 or #rgb,mean=0.5,std=0.5: rgb or bgr; "
    f"{', '.join(_NAMED_NORMALIZATIONS)}, or mean= and std=; and, unless the graph fixes it, HEIGHTxWIDTH"
)


@dataclass(frozen=True)
class InputSpec:
    """The input that a graph expects.

    Attributes:
        is_bgr: Whether the channel order is BGR.
        normalization: The mean and std of ``(pixel / 255 - mean) / std``, in RGB order.
        size: The (height, width), if it was declared.
    """

    is_bgr: bool
    normalization: tuple[ChannelValues, ChannelValues]
    size: tuple[int, int] | None


def parse_input_spec(text: str) -> InputSpec:
    """Parse a declaration such as ``bgr,0-255,256x128`` or ``rgb,mean=0.48,0.46,0.41,std=0.27``.

    ``mean`` and ``std`` take one value or three, in the graph's channel order. They apply to pixels in [0, 1], or in
    [0, 255] if ``0-255`` is declared as well.

    Args:
        text: Comma-separated fields in any order and letter case.

    Returns:
        The declared input.

    Raises:
        HAAError: If a field is unknown, repeated, missing or out of range.
    """
    fields = _split_fields(text.lower().replace(" ", ""))
    has_statistics = "mean" in fields or "std" in fields
    if "order" not in fields or not (has_statistics or "range" in fields):
        raise HAAError(_USAGE)
    is_bgr = fields["order"] == "bgr"
    size = None
    if "size" in fields:
        height, width = map(int, fields["size"].split("x"))
        size = (height, width)
    if not has_statistics:
        return InputSpec(is_bgr, _NAMED_NORMALIZATIONS[fields["range"]], size)
    mean, std = _parse_statistics(fields)
    return InputSpec(is_bgr, (mean[::-1], std[::-1]) if is_bgr else (mean, std), size)


def _split_fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    while text:
        match = _FIELD_PATTERN.match(text)
        if not match:
            raise HAAError(f"unknown input field {text.split(',')[0]!r}; {_USAGE}")
        key = match["key"] or str(match.lastgroup)
        value = match["values"] or match[key]
        if key in fields:
            raise HAAError(f"the input's {key} must be declared once, got {fields[key]} and {value}")
        fields[key] = value
        text = text[match.end() :]
    return fields


def _parse_statistics(fields: dict[str, str]) -> tuple[ChannelValues, ChannelValues]:
    pixel_range = fields.get("range", "0-1")
    if pixel_range not in ("0-1", "0-255"):
        raise HAAError(f"the range of mean and std must be 0-1 or 0-255, got {pixel_range}")
    maximum = 255 if pixel_range == "0-255" else 1
    mean = _parse_channel_values(fields, "mean")
    std = _parse_channel_values(fields, "std")
    if not all(0 <= value <= maximum for value in mean):
        raise HAAError(f"mean must be in [0, {maximum}], got {fields['mean']}; declare 0-255 for values in pixels")
    if not all(0 < value <= maximum for value in std):
        raise HAAError(f"std must be in (0, {maximum}], got {fields['std']}; declare 0-255 for values in pixels")
    return tuple(value / maximum for value in mean), tuple(value / maximum for value in std)


def _parse_channel_values(fields: dict[str, str], key: str) -> ChannelValues:
    if key not in fields:
        raise HAAError(f"mean and std must be declared together, but {key} is missing")
    values = tuple(map(float, fields[key].split(",")))
    if len(values) not in (1, 3):
        raise HAAError(f"{key} must have 1 or 3 values, got {fields[key]}")
    return values if len(values) == 3 else values * 3
