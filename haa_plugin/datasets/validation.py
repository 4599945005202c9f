"""Detection of unreadable images, protocol errors and data leakage before a run starts."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from haa_plugin.datasets.samples import Splits, get_paths, group_by_identity
from haa_plugin.errors import ErrorCollector, HAAError
from haa_plugin.io.image import read_image
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.utils.console import print_warning
from haa_plugin.utils.constants import Size
from haa_plugin.utils.threads import map_in_threads

MAX_DUPLICATE_FRACTION = 0.01
"""The duplicates allowed per query in a published test set, whose published scores include them."""


class ImageDigest(NamedTuple):
    """A 64-bit hash of an image's pixels, which is independent of the lossless format, and its (height, width)."""

    pixel_hash: int
    shape: Size


def hash_images(paths: Iterable[str], errors: ErrorCollector) -> dict[str, ImageDigest]:
    """Decode and hash each distinct image.

    Args:
        paths: The images.
        errors: Receives a message for each unreadable image.

    Returns:
        The digest of each readable image by path.
    """
    unique_paths = list(dict.fromkeys(paths))
    results = dict(zip(unique_paths, map_in_threads(_hash_image, unique_paths), strict=True))
    errors += [str(result) for result in results.values() if isinstance(result, HAAError)]
    return {path: result for path, result in results.items() if isinstance(result, ImageDigest)}


def require_readable(paths: Iterable[str]) -> None:
    """Raise one ``HAAError`` that lists every unreadable image in ``paths``."""
    with ErrorCollector() as errors:
        hash_images(paths, errors)


def count_unmatched_queries(splits: Splits) -> int:
    """Count the queries that have no gallery match from another camera."""
    cameras_by_pid = {
        pid: {sample.camera for sample in group} for pid, group in group_by_identity(splits.gallery).items()
    }
    return sum(not cameras_by_pid.get(query.pid or "", set()) - {query.camera} for query in splits.query)


def find_protocol_errors(name: str, splits: Splits) -> list[str]:
    """Return the reason, prefixed with ``name``, why ``splits`` cannot be scored, or an empty list."""
    if len({sample.camera for sample in splits.train + splits.test_samples}) == 1:
        return [
            f"{name}: cannot be scored: it has one camera only, and same-camera matches do not count. "
            "To count them, omit the camera from the file names, the layout or the CSV file"
        ]
    if not splits.query or not splits.gallery:
        return [f"{name}: the {'gallery' if splits.query else 'query'} split is empty"]
    if count_unmatched_queries(splits) == len(splits.query):
        return [f"{name}: no query has a match in the gallery from another camera"]
    return []


def find_identity_leaks(sources: Mapping[str, Splits], targets: Mapping[str, Splits]) -> list[str]:
    """Find the identities that are in both a training and a test split.

    Args:
        sources: The training datasets by name. Across datasets, only pids without a digit are compared.
        targets: The test datasets by name.

    Returns:
        One message per leaked identity.
    """
    errors = []
    for name, target in targets.items():
        test_pids = group_by_identity(target.test_samples).keys()
        leaked_pids = test_pids & group_by_identity(target.train).keys() if target.shared_ids else set()
        for source in sources.values():
            common_pids = test_pids & group_by_identity(source.train).keys()
            leaked_pids |= {pid for pid in common_pids if not any(map(str.isdigit, pid))}
        errors += [f"{name}: person {pid!r} is in both training and test" for pid in sorted(leaked_pids)]
    return errors


def find_dataset_errors(
    train: Sequence[ImageRecord], targets: Mapping[str, Splits], training_image_hashes: Collection[int] = ()
) -> tuple[dict[str, ImageDigest], ErrorCollector]:
    """Find everything that would abort a run or inflate its metrics.

    Args:
        train: The training samples of the run.
        targets: The test datasets by name. Their images must be neither in ``train`` nor in their training split.
        training_image_hashes: The pixel hashes of the images that the initial weights were trained on.

    Returns:
        The digest of each readable image by path, and the error messages.
    """
    errors = ErrorCollector(error for name, splits in targets.items() for error in find_protocol_errors(name, splits))
    errors += find_identity_leaks({}, targets)
    test = [
        sample
        for splits in targets.values()
        for part in (splits.test_samples, *splits.gallery_trials)
        for sample in part
    ]
    digests = hash_images(get_paths([*train, *test]), errors)
    unused_paths = [path for splits in targets.values() for path in get_paths(splits.train) if path not in digests]
    digests |= hash_images(unused_paths, ErrorCollector())
    for name, splits in targets.items():
        description_by_hash = dict.fromkeys(training_image_hashes, "one that these weights were trained on")
        for path in get_paths([*splits.train, *train]):
            if path in digests:
                description_by_hash[digests[path].pixel_hash] = f"the training image {path}"
        duplicates = _find_self_matches(splits, digests)
        for path in dict.fromkeys(get_paths(splits.test_samples)):
            if path in digests and (description := description_by_hash.get(digests[path].pixel_hash)):
                duplicates.append(f"{path}: this test image is identical to {description}")
        if splits.published and 0 < len(duplicates) <= MAX_DUPLICATE_FRACTION * len(splits.query):
            print_warning(f"{name}: {len(duplicates)} duplicate images are scored as they were published")
        else:
            errors += duplicates
    return digests, errors


def validate_datasets(
    train: Sequence[ImageRecord], targets: Mapping[str, Splits], training_image_hashes: Collection[int] = ()
) -> dict[str, ImageDigest]:
    """Return the digests of :func:`find_dataset_errors` for these arguments, or raise its errors as a ``HAAError``."""
    digests, errors = find_dataset_errors(train, targets, training_image_hashes)
    with errors:
        return digests


def _hash_image(path: str) -> ImageDigest | HAAError:
    try:
        image = read_image(path)
    except HAAError as error:
        return error
    digest = hashlib.sha1(image.data, usedforsecurity=False).digest()
    return ImageDigest(int.from_bytes(digest[:8], signed=True), image.shape[:2])


def _find_self_matches(splits: Splits, digests: Mapping[str, ImageDigest]) -> list[str]:
    """Find the queries whose duplicate in the gallery would count as a match."""
    duplicates = defaultdict(list)
    for sample in splits.gallery:
        if sample.path in digests:
            duplicates[digests[sample.path], sample.pid].append(sample)
    errors = []
    for query in splits.query:
        if query.path in digests:
            matches = [match for match in duplicates[digests[query.path], query.pid] if match.camera != query.camera]
            if matches:
                errors.append(f"{query.path}: this query would match its own copy in the gallery, {matches[0].path}")
    return errors
