"""``Splits`` as torchreid's image and video datasets."""

from collections.abc import Iterable
from typing import cast

from PIL import Image

from haa_plugin.datasets import tracklets, validation
from haa_plugin.datasets.samples import SamplePath, Splits
from haa_plugin.errors import HAAError
from haa_plugin.io.image import read_image
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.torchreid_compat import api
from haa_plugin.utils.labels import encode_labels

MAX_PID_DIGITS = 9
"""A longer pid may overflow int32."""


class ImageDataset(api.ImageDataset):
    """An ``ImageDataset`` that raises ``HAAError`` on a corrupt file, which torchreid's reader retries forever."""

    def __getitem__(self, index: int) -> dict[str, object]:
        path, pid, camid, dsetid = self.data[index]
        image = Image.fromarray(read_image(path))
        if self.transform is not None:
            image = self._transform_image(self.transform, self.k_tfm, image)
        return {"img": image, "pid": pid, "camid": camid, "impath": str(path), "dsetid": dsetid}

    def __add__(self, other: api.ImageDataset) -> "ImageDataset":
        merged = super().__add__(other)
        return ImageDataset(
            merged.train, self.query, self.gallery, transform=self.transform, k_tfm=self.k_tfm, verbose=False
        )


class SplitsDataset(ImageDataset):
    """A torchreid image dataset with the samples of ``splits``.

    Args:
        name: The dataset's name.
        splits: The samples.
        split_id: Selects the trial of a single-shot protocol.
        mode: ``train``, ``query`` or ``gallery``.
        verbose: Print torchreid's summary.
        **arguments: Passed to ``ImageDataset``.

    Raises:
        HAAError: If ``splits`` cannot be used in ``mode``, or ``split_id`` is out of range.
    """

    def __init__(
        self,
        name: str,
        splits: Splits,
        split_id: int = 0,
        mode: str = "train",
        verbose: bool = True,
        **arguments: object,
    ) -> None:
        validate_dataset_role(name, splits, source=mode == "train")
        if splits.gallery_trials and not 0 <= split_id < len(splits.gallery_trials):
            raise HAAError(f"{name}: split_id must be in 0..{len(splits.gallery_trials) - 1}, got {split_id}")
        camera_ids = _map_to_indices(sample.camera for sample in splits.train + splits.test_samples)
        train_pids = _map_to_indices(sample.pid for sample in splits.train)
        test_pids = _map_test_pids(sample.pid for sample in splits.test_samples)

        def to_records(samples: list[ImageRecord], pids: dict[str, int]) -> list[api.Record]:
            return [
                (SamplePath.from_sample(sample), pids[str(sample.pid)], camera_ids[str(sample.camera)], 0)
                for sample in samples
            ]

        train = to_records(splits.train, train_pids)
        query = to_records(splits.query, test_pids)
        gallery = to_records(splits.gallery_trials[split_id] if splits.gallery_trials else splits.gallery, test_pids)
        self._junk_pids = [0] if "market1501" in name else []
        self._train_only = not (train and query)  # disables torchreid's combineall
        # torchreid's constructor fails on an empty list.
        super().__init__(train or query, query or train, gallery or train, mode=mode, verbose=False, **arguments)
        self.query = query
        self.gallery = gallery
        self.splits = splits
        self.draws = [to_records(trial, test_pids) for trial in splits.gallery_trials]
        if not train:
            self.train = train
            self.num_train_pids = 0
            self.num_train_cams = 0
        if verbose:
            self.show_summary()


def build_video_dataset(name: str, splits: Splits, **arguments: object) -> api.VideoDataset:
    """Group ``splits`` into tracklets.

    Args:
        name: The dataset's name.
        splits: The samples.
        **arguments: Passed to ``VideoDataset``.

    Returns:
        A torchreid video dataset.

    Raises:
        HAAError: If ``splits`` cannot be used in the requested ``mode``.
    """
    frames = SplitsDataset(name, splits, mode=str(arguments.get("mode", "train")), verbose=False)
    records = {cast(SamplePath, record[0]).sample: record for record in (*frames.train, *frames.query, *frames.gallery)}

    def to_tracklet_records(groups: list[list[ImageRecord]]) -> list[tuple[object, ...]]:
        return [(tuple(records[sample][0] for sample in group), *records[group[0]][1:]) for group in groups]

    train = to_tracklet_records(tracklets.group_by_tracklet(splits.train))
    query = to_tracklet_records(tracklets.get_query_tracklets(splits))
    gallery = to_tracklet_records(tracklets.group_by_tracklet(splits.gallery))
    return api.VideoDataset(train or query, query or train, gallery or train, **arguments)


def validate_dataset_role(name: str, splits: Splits, *, source: bool) -> None:
    """Raise ``HAAError`` unless ``splits`` can be trained on, if it is a ``source``, or otherwise scored."""
    if source and splits.test_only:
        raise HAAError(f"{name} has no training split: use it as a target, not as a source")
    if source and not splits.train:
        raise HAAError(f"{name}: the train split is empty")
    if not source and (errors := validation.find_protocol_errors(name, splits)):
        raise HAAError(errors[0])


def _map_to_indices(ids: Iterable[str | None]) -> dict[str, int]:
    """Number ids by length and then alphabetically, which is numeric order for numbers."""
    classes = encode_labels(map(str, ids), key=lambda text: (len(text), text), sort=True).classes
    return {text: index for index, (_, text) in enumerate(classes)}


def _map_test_pids(pids: Iterable[str | None]) -> dict[str, int]:
    """Keep the values of pids that are all distinct numbers, and otherwise number them."""
    indices = _map_to_indices(pids)
    if all(pid.isdecimal() and len(pid) <= MAX_PID_DIGITS for pid in indices):
        values = {pid: int(pid) for pid in indices}
        if len(set(values.values())) == len(values):
            return values
    return indices
