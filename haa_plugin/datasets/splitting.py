"""Seeded rules that split a dataset."""

from collections import defaultdict
from dataclasses import replace

from haa_plugin.datasets.samples import Splits, group_by_identity
from haa_plugin.errors import HAAError
from haa_plugin.io.files import hash_value
from haa_plugin.io.metadata import ImageRecord


def split_query_and_gallery(samples: list[ImageRecord]) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Select one query per identity and camera, provided that a cross-camera match remains in the gallery.

    Args:
        samples: The test samples.

    Returns:
        The query samples and the gallery samples.
    """
    queries: list[ImageRecord] = []
    for identity_samples in group_by_identity(samples).values():
        by_camera = defaultdict(list)
        for sample in identity_samples:
            by_camera[sample.camera].append(sample)
        if len(by_camera) > 1 or (len(identity_samples) > 1 and identity_samples[0].camera is None):
            queries += [group[0] for group in by_camera.values() if len(group) > 1] or identity_samples[:1]
    query_set = set(queries)
    return queries, [sample for sample in samples if sample not in query_set]


def split_by_identity(samples: list[ImageRecord], test_identity_count: int, seed: int = 0) -> Splits:
    """Split samples into disjoint training and test identities, independently of the machine and the file order.

    Args:
        samples: The samples.
        test_identity_count: The maximum number of test identities. Each must yield a query.
        seed: Selects the test identities.

    Returns:
        The splits.
    """
    candidate_pids = [pid for pid, group in group_by_identity(samples).items() if split_query_and_gallery(group)[0]]
    test_pids = set(sorted(candidate_pids, key=lambda pid: hash_value([seed, pid]))[:test_identity_count])
    train = [sample for sample in samples if sample.pid not in test_pids]
    test = [sample for sample in samples if sample.pid in test_pids]
    return Splits(train, *split_query_and_gallery(test))


def assign_pseudo_cameras(splits: Splits) -> Splits:
    """Put the queries and the gallery on different cameras, so that every image of an identity counts as a match."""
    return replace(
        splits,
        train=_set_camera(splits.train, "0"),
        query=_set_camera(splits.query, "0"),
        gallery=_set_camera(splits.gallery, "1"),
    )


def split_validation_identities(splits: Splits, identity_count: int) -> Splits:
    """Make a validation split from the training identities, so that settings are never tuned on the test set.

    Args:
        splits: The dataset. Its query and gallery samples are discarded.
        identity_count: The number of validation identities.

    Returns:
        Splits whose queries and gallery are the validation identities.

    Raises:
        HAAError: If no validation or no training identity would remain.
    """
    train_count = len(group_by_identity(splits.train))
    if not 0 < identity_count < train_count:
        raise HAAError(f"cannot hold out {identity_count} of {train_count} training identities")
    if len({sample.camera for sample in splits.train}) > 1:
        result = split_by_identity(splits.train, identity_count)
    else:
        result = assign_pseudo_cameras(split_by_identity(_set_camera(splits.train, None), identity_count))
    return replace(result, published=splits.published, partial=splits.partial)


def _set_camera(samples: list[ImageRecord], camera: str | None) -> list[ImageRecord]:
    return [sample._replace(camera=camera) for sample in samples]
