"""Cropping of a dataset's person boxes into the cache, because torchreid identifies an image by its path alone."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.crops import crop_image
from haa_plugin.io.files import get_cache_root, hash_value, write_bytes
from haa_plugin.io.image import encode_image, read_image
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.utils.threads import map_in_threads

CACHE_DIRECTORY_NAME = "person_boxes-1"
"""Increment the suffix when the cropped pixels change."""


def crop_person_boxes(samples: Sequence[ImageRecord], errors: ErrorCollector) -> list[ImageRecord | None]:
    """Replace each sample that has a box with one whose path is a lossless copy of that box.

    Args:
        samples: The samples. Each file is decoded once, and only if one of its crops is not cached.
        errors: Receives a message for each unreadable file and each invalid box.

    Returns:
        One sample without a box per sample, or ``None`` where there was an error.
    """
    indices_by_path = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.box is not None:
            indices_by_path[sample.path].append(index)
    results: list[ImageRecord | None] = [None if sample.box else sample for sample in samples]

    def crop_file(path: str) -> list[str]:
        try:
            status = os.stat(path)
        except OSError as error:
            return [f"{path}: cannot read ({error.strerror})"]
        directory = get_cache_root() / CACHE_DIRECTORY_NAME / hash_value([path, status.st_size, status.st_mtime_ns])
        image = None
        messages = []
        for index in indices_by_path[path]:
            box = samples[index].box or ()
            crop_path = directory / f"{Path(path).stem[:50]}_{'_'.join(f'{value:.9g}' for value in box)}.png"
            try:
                if not crop_path.exists():
                    image = read_image(path) if image is None else image
                    write_bytes(crop_path, encode_image(crop_image(image, box, path)))
                results[index] = samples[index]._replace(path=str(crop_path), box=None)
            except HAAError as error:
                messages.append(str(error))
        return list(dict.fromkeys(messages))

    for messages in map_in_threads(crop_file, list(indices_by_path)):
        errors += messages
    return results
