"""Rendering self-contained HTML pages. Templates escape every value, so file names stay text."""

import base64
import os

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike, write_bytes
from haa_plugin.io.image import encode_image, read_image

THUMBNAIL_SIZE = (160, 80)


def encode_thumbnail(image: np.ndarray | str) -> str:
    """Encode an image as a small JPEG in a data URL.

    Args:
        image: An (H, W, 3) uint8 RGB array, or a path.

    Returns:
        The data URL, or an empty string if the file can no longer be read.
    """
    try:
        array = read_image(image) if isinstance(image, str) else image
    except HAAError:
        return ""
    thumbnail = Image.fromarray(array).resize(THUMBNAIL_SIZE[::-1], Image.Resampling.BILINEAR)
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(np.asarray(thumbnail), ".jpg")).decode()


def render_page(template: str, **values: object) -> str:
    """Render a page.

    Args:
        template: The name of a file in ``templates/``, without ``.html.jinja``.
        **values: The template's variables.

    Returns:
        The HTML text.
    """
    loader = PackageLoader("haa_plugin.visualization")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "thumbnail": encode_thumbnail,
        "basename": os.path.basename,
        "percent": lambda fraction: f"{100 * fraction:.1f}",
    }
    return environment.get_template(f"{template}.html.jinja").render(**values)


def write_page(path: PathLike, template: str, **values: object) -> None:
    """Render a page and write it atomically.

    Args:
        path: The output file.
        template: The name of a file in ``templates/``, without ``.html.jinja``.
        **values: The template's variables.

    Raises:
        HAAError: If ``path`` cannot be written.
    """
    write_bytes(path, render_page(template, **values).encode(errors="replace"))
