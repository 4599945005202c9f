"""The pixels of stored entries, from their image files, videos or thumbnails."""

import io
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.crops import crop_image
from haa_plugin.io.image import as_array, read_image
from haa_plugin.io.video import VideoFile, compute_video_checksum
from haa_plugin.search.entries import EntryRecord, group_by_path
from haa_plugin.search.file_status import read_file_stat
from haa_plugin.search.storage import Storage
from haa_plugin.utils.threads import map_in_threads

MAX_THUMBNAIL_SIDE = 384
THUMBNAIL_QUALITY = 95
"""High, because ``reindex`` embeds thumbnails."""


def encode_thumbnail(crop: np.ndarray) -> bytes:
    """Encode an (H, W, 3) uint8 RGB ``crop`` as a JPEG of at most ``MAX_THUMBNAIL_SIDE`` pixels per side."""
    image = Image.fromarray(crop)
    image.thumbnail((MAX_THUMBNAIL_SIDE, MAX_THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=THUMBNAIL_QUALITY, subsampling="4:4:4")
    return buffer.getvalue()


def read_thumbnail(storage: Storage, record: EntryRecord) -> np.ndarray | None:
    """Return the (H, W, 3) uint8 RGB thumbnail of an entry, or ``None`` if it has none."""
    with storage.open_transaction():
        content = storage.read_thumbnail(record.id)
    if content is None:
        return None
    try:
        return as_array(Image.open(io.BytesIO(content), formats=["JPEG"]))
    except (OSError, HAAError, Image.DecompressionBombError) as error:
        raise HAAError(f"{storage.path}: the thumbnail of {record.path} is corrupt") from error


def compute_pixel_checksum(image: np.ndarray) -> int:
    """Return the ``pixel_crc`` of a decoded image file."""
    return zlib.crc32(np.ascontiguousarray(image).data)


def iterate_file_crops(
    records: Iterable[EntryRecord], errors: ErrorCollector
) -> Iterator[tuple[EntryRecord, np.ndarray]]:
    """Crop entries from their files, reading each image or video once.

    Args:
        records: Stored entries.
        errors: Receives a message for each file that is missing, unreadable or overwritten.

    Yields:
        Each of the other records, in any order, and its (h, w, 3) uint8 RGB crop.
    """
    groups = group_by_path(records).values()

    def read_image_crops(group: list[EntryRecord]) -> list[tuple[EntryRecord, np.ndarray]]:
        with errors.collect():
            path = group[0].path
            if group[0].file_stat.size is None:
                raise HAAError(f"{path}: has no file")
            image = read_image(path)
            _validate_unchanged(group, compute_pixel_checksum(image))
            return [(record, crop_image(image, record.box, path)) for record in group]
        return []

    image_groups = (group for group in groups if group[0].frame_index is None)
    for crops in map_in_threads(read_image_crops, image_groups, chunk_size=4):
        yield from crops
    for group in groups:
        if group[0].frame_index is not None:
            with errors.collect():
                yield from _iterate_video_crops(group)


def _validate_unchanged(records: list[EntryRecord], checksum: int) -> None:
    file_stat = read_file_stat(records[0].path)
    if any(record.file_stat != file_stat and record.pixel_crc != checksum for record in records):
        raise HAAError(f"{records[0].path}: changed since it was added; run `haa index` on it first")


def _iterate_video_crops(records: list[EntryRecord]) -> Iterator[tuple[EntryRecord, np.ndarray]]:
    path = records[0].path
    _validate_unchanged(records, compute_video_checksum(path))
    records_by_frame: dict[int, list[EntryRecord]] = defaultdict(list)
    for record in records:
        records_by_frame[record.frame_index or 0].append(record)
    for frame_index, image in VideoFile(path).read_frames(records_by_frame):
        for record in records_by_frame[frame_index]:
            yield record, crop_image(image, record.box, path)


def read_crops(storage: Storage, records: Sequence[EntryRecord]) -> list[np.ndarray | None]:
    """Return the (h, w, 3) uint8 RGB crop of each stored entry: its thumbnail, or else from its file, or ``None``."""
    crops = {record.id: read_thumbnail(storage, record) for record in records}
    for record, crop in iterate_file_crops(
        (record for record in records if crops[record.id] is None), ErrorCollector()
    ):
        crops[record.id] = crop
    return [crops[record.id] for record in records]
