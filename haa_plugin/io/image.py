"""Decoding, resizing and encoding of images as (H, W, 3) uint8 RGB arrays.

Pillow is the only decoder, so a path and ``Image.open`` of it give the same pixels.
"""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.io.files import PathLike
from haa_plugin.utils.constants import Size
from haa_plugin.utils.threads import PENDING_CHUNKS_PER_THREAD, map_in_threads

ImageLike = PathLike | Image.Image | np.ndarray

MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
"""Pillow's other decoders are disabled: some, such as EPS, run external programs on the file."""
BIT_DEPTHS = (8, 10, 12, 14, 16)

_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, OverflowError)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. ``ImageOps.exif_transpose`` also serializes the other tags, and fails on malformed ones."""


def read_image(path: PathLike) -> np.ndarray:
    """Decode an image file, apply its orientation tag and drop its alpha channel.

    Args:
        path: A file in one of ``FORMATS``, with at most ``MAX_PIXELS`` pixels.

    Returns:
        An (H, W, 3) uint8 RGB array.

    Raises:
        HAAError: If the file is unreadable, corrupt, too large or in an unsupported format.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise HAAError(f"{path}: cannot read ({error.strerror})") from error
    except ValueError as error:
        raise HAAError(f"{path}: invalid file name") from error
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)  # parses only the header
    except Image.DecompressionBombError:
        raise _create_size_error(path) from None
    except _DECODING_ERRORS:
        raise HAAError(f"{path}: not an image in a supported format, or corrupt or truncated") from None
    return _decode_image(image, path)


def as_array(image: ImageLike, name: object = "the image") -> np.ndarray:
    """Convert any supported image input to an array.

    Args:
        image: A path, a PIL image, or an (H, W, 3) RGB array of uint8 or uint16.
        name: Identifies a PIL image or an array in error messages.

    Returns:
        A contiguous, writable (H, W, 3) uint8 RGB array, with any orientation tag applied.

    Raises:
        HAAError: If the image is empty, cannot be decoded, or has another type, shape or dtype.
    """
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if not isinstance(image, Image.Image | np.ndarray):
        raise HAAError(f"{name} must be a path, a PIL image or an array, got {type(image).__name__}")
    if 0 in (image.size if isinstance(image, Image.Image) else image.shape):
        raise HAAError(f"{name} is empty: it has no pixels")
    if isinstance(image, Image.Image):
        return _decode_image(image, name)
    if image.dtype not in (np.uint8, np.uint16) or image.ndim != 3 or image.shape[2] != 3:
        raise HAAError(f"{name} must be (H, W, 3) RGB in uint8 or uint16, got {image.shape} {image.dtype}")
    return np.require(_convert_to_uint8(image, name), requirements=["C", "W"])


def iterate_arrays(
    images: Iterable[ImageLike], transform: Callable[[np.ndarray], np.ndarray], batch_size: int, thread_count: int = 0
) -> Iterator[np.ndarray]:
    """Apply ``as_array`` and a transform to each image on a thread pool.

    Args:
        images: Paths, PIL images or RGB arrays.
        transform: Applied to each (H, W, 3) uint8 array.
        batch_size: The consumer's batch size. About one batch per thread is decoded ahead.
        thread_count: The pool size, or 0 for the default.

    Returns:
        The transformed arrays, in input order. An invalid image raises ``HAAError`` with its path or index.
    """

    def load_image(indexed_image: tuple[int, ImageLike]) -> np.ndarray:
        index, image = indexed_image
        return transform(as_array(image, f"the image at index {index}"))

    chunk_size = max(1, batch_size // PENDING_CHUNKS_PER_THREAD)
    return map_in_threads(load_image, enumerate(images), chunk_size, thread_count)


def _create_size_error(name: object) -> HAAError:
    return HAAError(f"{name}: larger than the limit of {MAX_PIXELS // 10**6} million pixels")


def _decode_image(image: Image.Image, name: object) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise _create_size_error(name)
    try:
        if isinstance(image, ImageFile.ImageFile) and _is_16_bit_color(image):
            samples = _load_16_bit_color(image)
        else:
            samples = _load_samples(image)
    except _DECODING_ERRORS as error:
        raise HAAError(f"{name}: corrupt, truncated or unsupported image data ({summarize_error(error)})") from error
    samples = _convert_to_uint8(samples, name)
    return np.dstack([samples] * 3) if samples.ndim == 2 else samples


def _load_samples(image: Image.Image) -> np.ndarray:
    """Return upright (H, W, 3) uint8 samples, or (H, W) samples for Pillow's integer and float grayscale modes."""
    image.load()  # before reading the tag, which the TIFF decoder applies and removes
    orientation = None
    with suppress(*_DECODING_ERRORS):  # malformed EXIF data does not invalidate the pixels
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation in _TRANSPOSITIONS:
        image = image.transpose(_TRANSPOSITIONS[orientation])
    if image.mode == "P":
        image = image.convert("RGBA")  # the direct conversion warns about a palette with transparency
    if image.mode != "RGB" and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    return np.array(image)


def _get_raw_mode(tile: ImageFile._Tile) -> str:
    """Return the name of the layout in which Pillow unpacks the samples of ``tile``, such as "RGB;16B"."""
    if tile.codec_name == "ppm" and tile.args == ("RGB", 65535):
        return "RGB;16B"
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _is_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Return whether the file has 16-bit samples that Pillow will truncate. A loaded image has no tiles."""
    return bool(image.tile) and bool(re.fullmatch(r"(RGB[AaX]?|LA|R);16[BLN]", _get_raw_mode(image.tile[0])))


def _load_16_bit_color(image: ImageFile.ImageFile) -> np.ndarray:
    """Return upright (H, W, 3) uint16 samples, and leave ``image`` unloaded.

    Pillow keeps only the high byte of a 16-bit color sample, which is almost zero for 10- to 14-bit data. Decoding the
    file again with the opposite byte order gives the low byte.
    """
    if image.fp is None:
        raise ValueError("its file is closed")
    image.fp.seek(0)
    content = image.fp.read()

    def load_bytes(convert_raw_mode: Callable[[str], str]) -> np.ndarray:
        copy = Image.open(io.BytesIO(content), formats=FORMATS)
        copy.seek(image.tell())
        copy.tile = [_replace_raw_mode(tile, convert_raw_mode(_get_raw_mode(tile))) for tile in copy.tile]
        return _load_samples(copy).astype(np.uint16)

    if _get_raw_mode(image.tile[0]) == "LA;16B":  # unpacked as RGBA, the two gray bytes become R and G
        channels = load_bytes(lambda _: "RGBA")
        return channels[..., 0] << 8 | channels[..., 1]
    # Upper case turns "RGBa" into "RGBA": dividing single bytes by premultiplied alpha would corrupt them.
    high_bytes = load_bytes(str.upper)
    is_planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    if is_planar and image.tile[0].codec_name == "libtiff" and high_bytes.max() < 2 ** (14 - 8):
        raise ValueError("a compressed planar TIFF with 8- to 14-bit data in 16-bit samples; save it interleaved")
    return high_bytes << 8 | load_bytes(lambda raw_mode: _flip_byte_order(raw_mode.upper()))


def _flip_byte_order(raw_mode: str) -> str:
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
    return raw_mode[:-1] + ("L" if is_big_endian else "B")


def _replace_raw_mode(tile: ImageFile._Tile, raw_mode: str) -> ImageFile._Tile:
    if tile.codec_name == "ppm":
        return tile._replace(codec_name="raw", args=raw_mode)
    return tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)


def _convert_to_uint8(samples: np.ndarray, name: object) -> np.ndarray:
    """Scale by the smallest of ``BIT_DEPTHS`` that holds the maximum: a 16-bit file does not record its true depth."""
    if samples.dtype == np.uint8:
        return samples
    minimum = samples.min()
    maximum = samples.max()
    if not 0 <= minimum <= maximum <= 65535:
        raise HAAError(f"{name}: pixel values must be in [0, 65535], got {minimum} to {maximum}")
    if samples.dtype.kind == "f" and maximum <= 1:
        return (samples * 255).round().astype(np.uint8)
    samples = samples.round().astype(np.uint16)
    if not (samples % 257).any() or not (samples % 256).any():  # 8-bit data scaled to 16 bits, however dark
        return (samples >> 8).astype(np.uint8)
    bit_depth = next(depth for depth in BIT_DEPTHS if samples.max() < 2**depth)
    return (samples >> (bit_depth - 8)).astype(np.uint8)


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize an image with antialiased bilinear interpolation, as torchreid does, ignoring its aspect ratio.

    Args:
        image: An (H, W, 3) uint8 array.
        size: The output (height, width).

    Returns:
        A (height, width, 3) uint8 array.
    """
    height, width = size
    if image.shape[:2] == (height, width):
        return image
    # Each pass rounds to uint8. Pillow would choose their order, while torch always resizes the width first.
    intermediate = Image.fromarray(image).resize((width, image.shape[0]), Image.Resampling.BILINEAR)
    return np.array(intermediate.resize((width, height), Image.Resampling.BILINEAR))


def encode_image(image: np.ndarray, extension: str = ".png") -> bytes:
    """Encode an image.

    Args:
        image: An (H, W, 3) uint8 RGB array.
        extension: The file extension that selects the format.

    Returns:
        The content of the image file.
    """
    import cv2  # slow to import, and not needed for reading

    return cv2.imencode(extension, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    """Write an image file.

    Args:
        path: The destination, whose extension selects the format. Missing parent directories are created.
        image: An (H, W, 3) uint8 RGB array.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(image, path.suffix))
