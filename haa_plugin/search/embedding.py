"""Decoding, cropping and embedding of entries and queries."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from haa_plugin.errors import ErrorCollector
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.crops import crop_image
from haa_plugin.io.image import ImageLike, as_array, read_image
from haa_plugin.search.crops import compute_pixel_checksum
from haa_plugin.search.entries import EntryRecord, group_by_path
from haa_plugin.search.file_status import UNKNOWN_STAT, read_file_stat
from haa_plugin.utils.threads import map_in_threads
from haa_plugin.verification.person_check import is_plausible_crop


def embed_files(
    extractor: Extractor, records: Sequence[EntryRecord], errors: ErrorCollector
) -> list[tuple[EntryRecord, np.ndarray]]:
    """Embed the current contents of files, decoding each once for all its boxes.

    Args:
        extractor: The model.
        records: The entries to embed.
        errors: Receives a message for each unreadable file and invalid box.

    Returns:
        Each of the other records, with its current ``file_stat``, ``pixel_crc`` and ``is_plausible``, and its feature.
    """
    records_by_path = group_by_path(records)

    def read_crops(path: str) -> list[tuple[EntryRecord, np.ndarray]]:
        crops = []
        with errors.collect():
            file_stat = read_file_stat(path) or UNKNOWN_STAT  # before reading, so a concurrent write is noticed
            image = read_image(path)
            pixel_crc = compute_pixel_checksum(image)
            for record in records_by_path[path]:
                with errors.collect():
                    crop = crop_image(image, record.box, path)
                    current = record._replace(
                        file_stat=file_stat, pixel_crc=pixel_crc, is_plausible=is_plausible_crop(crop)
                    )
                    crops.append((current, extractor.read.resize_image(crop)))
        return crops

    crops = [crop for file_crops in map_in_threads(read_crops, records_by_path) for crop in file_crops]
    if not crops:
        return []
    features = extractor.compute_features([pixels for _, pixels in crops])
    return [(record, feature) for (record, _), feature in zip(crops, features, strict=True)]


def embed_images(extractor: Extractor, images: Iterable[ImageLike]) -> tuple[np.ndarray, list[bool]]:
    """Return the (N, D) features of ``images``, and whether each can be a crop of a person."""
    are_plausible = []

    def read_pixels(numbered_image: tuple[int, ImageLike]) -> tuple[np.ndarray, bool]:
        index, image = numbered_image
        pixels = as_array(image, f"the image at index {index}")
        return extractor.read.resize_image(pixels), is_plausible_crop(pixels)

    def iterate_pixels() -> Iterator[np.ndarray]:
        for pixels, is_plausible in map_in_threads(read_pixels, enumerate(images)):
            are_plausible.append(is_plausible)
            yield pixels

    return extractor.compute_features(iterate_pixels()), are_plausible
