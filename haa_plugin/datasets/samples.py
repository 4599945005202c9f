"""A dataset as training, query and gallery samples."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from haa_plugin.io.metadata import ImageRecord

JUNK_PID = "-1"


class SamplePath(str):
    """A path that carries its sample, because only the path of a record survives when torchreid merges sources."""

    sample: ImageRecord

    @classmethod
    def from_sample(cls, sample: ImageRecord) -> Self:
        """Return ``sample.path`` with ``sample`` attached."""
        path = cls(sample.path)
        path.sample = sample
        return path


@dataclass
class Splits:
    """The samples of a dataset, and the properties of its protocol.

    Attributes:
        train: The training samples.
        query: The query samples.
        gallery: The gallery samples.
        draws: For a single-shot protocol, the galleries whose scores are averaged.
        notes: How the dataset was read, and what was assumed.
        problems: Why rows or files were omitted. Only ``haa data check`` continues if there are any.
        test_only: Whether the dataset has no training split.
        shared_ids: Whether a pid denotes the same identity in the training and the test split.
        published: Whether scores are compared with published ones, so that a few duplicates must be kept.
        partial: Whether the queries are partial crops.
    """

    train: list[ImageRecord]
    query: list[ImageRecord]
    gallery: list[ImageRecord]
    gallery_trials: list[list[ImageRecord]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    test_only: bool = False
    shared_ids: bool = True
    published: bool = False
    partial: bool = False

    def to_dict(self) -> dict[str, list[ImageRecord]]:
        """Return the samples by split name."""
        return {"train": self.train, "query": self.query, "gallery": self.gallery}

    @property
    def test_samples(self) -> list[ImageRecord]:
        """The query and gallery samples."""
        return self.query + self.gallery

    @property
    def galleries(self) -> list[list[ImageRecord]]:
        """The gallery of each trial."""
        return self.gallery_trials or [self.gallery]


def from_records(records: Iterable[tuple[str, int, int, int]]) -> list[ImageRecord]:
    """Convert (path, pid, camid, dsetid) tuples to samples. Their ids take precedence, since users may edit them."""
    samples = []
    for path, pid, camera_id, *_ in records:
        sample = path.sample if isinstance(path, SamplePath) else ImageRecord(path)
        samples.append(sample._replace(pid=str(pid), camera=str(camera_id)))
    return samples


def group_by_identity(samples: Iterable[ImageRecord]) -> dict[str, list[ImageRecord]]:
    """Group samples by pid, in order of first appearance. Unlabeled samples are omitted."""
    groups = defaultdict(list)
    for sample in samples:
        if sample.pid is not None:
            groups[sample.pid].append(sample)
    return groups


def get_paths(samples: Sequence[ImageRecord]) -> list[str]:
    """Return the path of each sample."""
    return [sample.path for sample in samples]
