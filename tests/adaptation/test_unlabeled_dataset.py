from pathlib import Path

import numpy as np
import pytest

from haa_plugin import HAAError
from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset
from haa_plugin.io.image import read_image, write_image


def write_csv(path, header, rows):
    Path(path).write_text("\n".join([header, *rows]))
    return path


def write_track_csv(name, tracks):
    rows = [f"{name}{index}.png,cam1,{track}" for index, track in enumerate(tracks)]
    return write_csv(f"{name}.csv", "path,camera,track", rows)


def test_unlabeled_dataset_separates_tracks_of_different_sources():
    sources = [write_track_csv(day, list(range(50)) * 2) for day in ("monday", "tuesday")]
    assert UnlabeledDataset.read(sources).tracklets.bincount().tolist() == [2] * 100


def test_unlabeled_dataset_groups_tracks_of_image_file_sources():
    paths = [Path(f"{track}_{frame}.png") for track in range(100) for frame in range(2)]
    for path in paths:
        path.touch()
    assert UnlabeledDataset.read(paths, "{track}_*").tracklets.bincount().tolist() == [2] * 100


def test_unlabeled_dataset_treats_track_minus_one_as_untracked():
    assert len(UnlabeledDataset.read([write_track_csv("untracked", [-1] * 100)]).tracklets.unique()) == 100


def test_unlabeled_dataset_crops_csv_boxes():
    frame = np.random.default_rng(0).integers(256, size=(40, 120, 3), dtype=np.uint8)
    write_image(Path("frame.png"), frame)
    source = write_csv("boxes.csv", "path,x1,y1,x2,y2", [f"frame.png,{x},4,{x + 12},36" for x in range(100)])
    assert np.array_equal(read_image(UnlabeledDataset.read([source]).paths[7]), frame[4:36, 7:19])


def test_unlabeled_dataset_rejects_too_few_tracklets():
    with pytest.raises(HAAError, match="at least 100 tracklets or untracked images, got 99"):
        UnlabeledDataset.read([write_track_csv("short", list(range(99)) * 2)])
