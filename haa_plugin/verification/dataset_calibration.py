"""Calibration on the samples of a dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from haa_plugin.verification.calibration import (
    Calibration,
    calibrate,
)

if TYPE_CHECKING:
    from haa_plugin.datasets.samples import Splits
    from haa_plugin.io.metadata import ImageRecord


def get_query_identity_samples(splits: "Splits") -> "list[ImageRecord]":
    """Return the test samples of the query identities. The others may be distractors that share one pid."""
    query_pids = {sample.pid for sample in splits.query}
    return [sample for sample in dict.fromkeys(splits.test_samples) if sample.pid in query_pids]


def calibrate_on_samples(
    samples: "Sequence[ImageRecord]", extract: Callable[[list[str]], Mapping[str, Any]], fingerprint: str, source: str
) -> Calibration:
    """Calibrate a model on labeled samples.

    Args:
        samples: N samples of identities that the model was not trained on.
        extract: A function from N paths to a mapping whose "feature" is (N, D).
        fingerprint: The model's fingerprint.
        source: The dataset's name.

    Returns:
        The calibration of images, with that of tracklets if an identity has several.

    Raises:
        HAAError: If there are fewer than 5 identities or no genuine pair.
    """
    features = extract([sample.path for sample in samples])["feature"]
    pids = [str(sample.pid) for sample in samples]
    cameras = [str(sample.camera) for sample in samples]
    tracks = [str(sample.track) for sample in samples]
    return calibrate(features, pids, cameras, tracks=tracks, fingerprint=fingerprint, source=source)
