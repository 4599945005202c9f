"""Image decoding gives the same, correct pixels for a path and for ``Image.open`` of it."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from haa_plugin import HAAError
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import as_array, read_image, resize_image, write_image
from haa_plugin.transforms.batching import resize_array


@pytest.fixture
def image(synthetic_images):
    return synthetic_images.images[1]


def decode_both_ways(path):
    """Return the pixels of `path` as integers, after asserting that Image.open gives the same."""
    with Image.open(path) as opened_image:
        np.testing.assert_array_equal(as_array(opened_image), read_image(path))
    return read_image(path).astype(int)


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def scale_to_bit_depth(image, bit_depth):
    noise = (bit_depth > 8) * (image < 255) * (image % 2)  # so that the samples are not all multiples of 257
    return (image * ((2**bit_depth - 1) / 255) + noise).round().astype(np.uint16)


def write_16_bit_png(path, samples, color_type, exif=b""):
    """Write the combinations that neither Pillow nor OpenCV can."""
    height, width = samples.shape[:2]
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0),
        b"eXIf": exif,
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)),
    }
    content = b"\x89PNG\r\n\x1a\n"
    for tag, data in [*((tag, data) for tag, data in chunks.items() if data), (b"IEND", b"")]:
        content += struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))
    Path(path).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.JPG", "RGB"), ("a.jpeg", "CMYK"), ("a.png", "P"), ("a.PNG", "RGBA"), ("a.png", "LA"), ("a.png", "1"),
     ("ü 人.webp", "RGB"), ("a.tif", "L"), ("a.TIFF", "CMYK"), ("a.tif", "P"), ("a.bmp", "RGB"), ("a.jfif", "RGB"),
     ("a.avif", "RGB"), ("a.gif", "P"), ("a.ppm", "RGB"), ("a.pgm", "L"), ("a.jp2", "RGB")],
)  # fmt: skip
def test_read_image_decodes_common_formats_and_modes(name, mode, image):
    converted_image = Image.fromarray(image).convert(mode)
    converted_image.save(name)
    assert list_images(".") == [Path(name)]
    pixels = decode_both_ways(name)
    np.testing.assert_array_equal(pixels, Image.open(name).convert("RGB"))
    assert np.abs(pixels - np.array(converted_image.convert("RGB"))).mean() < 8


def test_read_image_decodes_jpeg_as_opencv_does(image):
    write_image(Path("a.jpg"), image)
    assert np.abs(decode_both_ways("a.jpg") - cv2.imread("a.jpg")[..., ::-1]).max() <= 1


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_read_image_drops_alpha_without_darkening(name, image):
    alpha = np.broadcast_to(np.uint8([0, 255]).repeat(32), image.shape[:2])
    Image.fromarray(np.dstack([image, alpha])).save(name)
    np.testing.assert_array_equal(decode_both_ways(name), image)


@pytest.mark.filterwarnings("error")
def test_read_image_decodes_palette_with_transparency(image):
    palette_image = Image.fromarray(image).convert("P")
    palette_image.save("a.png", transparency=bytes(range(200)))
    np.testing.assert_array_equal(decode_both_ways("a.png"), palette_image.convert("RGB"))


def test_read_image_scales_float_samples(image):
    Image.fromarray(np.float32(image[..., 0]) / 255).save("a.tif")
    np.testing.assert_array_equal(decode_both_ways("a.tif"), image[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("a.png", []), ("a.tif", []), ("a.tif", [cv2.IMWRITE_TIFF_COMPRESSION, 1]), ("a.pnm", [])],
    ids=["png", "compressed_tiff", "raw_tiff", "pnm"],
)
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("is_gray", [True, False])
def test_read_image_infers_bit_depth_of_16_bit_file(name, parameters, bit_depth, is_gray, image):
    expected = image[..., [0, 0, 0]] if is_gray else image
    samples = scale_to_bit_depth(expected, bit_depth)
    cv2.imwrite(name, samples[..., 0] if is_gray else samples[..., ::-1], parameters)
    assert np.abs(decode_both_ways(name) - expected).max() <= 1
    np.testing.assert_array_equal(as_array(samples), read_image(name))


@pytest.mark.parametrize(("channels", "color_type"), [([0], 4), ([0, 1, 2], 6)], ids=["gray", "color"])
def test_read_image_ignores_16_bit_alpha_and_applies_orientation(channels, color_type, image):
    samples = np.rot90(scale_to_bit_depth(image[..., channels], 10))
    alpha = np.full(samples.shape[:2], 65535, np.uint16)
    write_16_bit_png("a.png", np.dstack([samples, alpha]), color_type, create_exif(6).tobytes()[6:])
    assert np.abs(decode_both_ways("a.png") - image[..., channels]).max() <= 1


def test_as_array_gives_same_pixels_for_16_bit_image_twice(image):
    cv2.imwrite("a.png", scale_to_bit_depth(image, 12))
    with Image.open("a.png") as opened_image:
        np.testing.assert_array_equal(as_array(opened_image), as_array(opened_image))


@pytest.mark.parametrize("factor", [256, 257])
def test_as_array_keeps_dark_16_bit_image_dark(factor, image):
    dark_image = image // 20
    np.testing.assert_array_equal(as_array(dark_image.astype(np.uint16) * factor), dark_image)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.avif"])
def test_read_image_applies_exif_orientation(name, image):
    options = {} if name == "a.tif" else {"quality": 95}
    Image.fromarray(np.rot90(image)).save(name, exif=create_exif(6), **options)
    assert np.abs(decode_both_ways(name) - image).mean() < 6


@pytest.mark.parametrize("orientation", range(10))
def test_read_image_matches_exif_transpose(orientation, image):
    Image.fromarray(image).save("a.png", exif=create_exif(orientation))
    np.testing.assert_array_equal(decode_both_ways("a.png"), ImageOps.exif_transpose(Image.open("a.png")))


def test_read_image_applies_xmp_orientation(image):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.fromarray(np.rot90(image)).save("a.jpg", xmp=xmp, quality=95)
    assert np.abs(decode_both_ways("a.jpg") - image).mean() < 6


def test_read_image_ignores_malformed_exif(image):
    Image.fromarray(image).save("a.png", exif=b"Exif\0\0malformed")
    np.testing.assert_array_equal(decode_both_ways("a.png"), image)


def test_as_array_does_not_modify_pil_image(image):
    Image.fromarray(image).save("a.png", exif=create_exif(6))
    opened_image = Image.open("a.png")
    as_array(opened_image)
    np.testing.assert_array_equal(opened_image, image)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.avif", "a.gif", "a.bmp"])
def test_read_image_rejects_truncated_file(name, image):
    Image.fromarray(image).save(name)
    Path(name).write_bytes(Path(name).read_bytes()[:-300])
    with pytest.raises(HAAError, match=f"{name}: .*truncated"):
        read_image(name)


@pytest.mark.parametrize("content", [b"", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n"], ids=["empty", "eps"])
def test_read_image_rejects_unsupported_content(content):
    Path("a.png").write_bytes(content)
    with pytest.raises(HAAError, match=r"a\.png: not an image"):
        read_image("a.png")


@pytest.mark.parametrize("side", [9000, 20000])
def test_read_image_rejects_oversized_image_by_its_header(side):
    Path("a.pgm").write_text(f"P5 {side} {side} 255\n")
    with pytest.raises(HAAError, match=r"a\.pgm: .*64 million"):
        read_image("a.pgm")


def test_read_image_rejects_missing_file():
    with pytest.raises(HAAError, match=r"a\.png: cannot read"):
        read_image("a.png")


@given(st.tuples(*[st.integers(1, 200)] * 4))
def test_resize_image_matches_torch_up_to_rounding(sides):
    image = np.random.default_rng(0).integers(256, size=(*sides[:2], 3), dtype=np.uint8)
    difference = np.abs(resize_image(image, sides[2:]).astype(int) - resize_array(image, sides[2:]))
    assert difference.max() <= 2
    assert difference.mean() < 0.1
