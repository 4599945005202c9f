"""The ``haa extract`` command."""

from pathlib import Path

import numpy as np
import pytest

from haa_plugin import Extractor
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import write_image


@pytest.fixture(scope="module")
def extractor(run_directory):
    return Extractor(run_directory / "model.pth")


@pytest.fixture
def run_extract(run_directory, run_cli):
    def run_command(*sources, fails=False):
        weights = run_directory / "model.pth"
        return run_cli("extract", *sources, "--weights", weights, "--out", "features.npz", fails=fails)

    return run_command


@pytest.fixture
def frame_path(synthetic_images):
    path = Path("site/frame.png").absolute()
    write_image(path, np.hstack(synthetic_images.images[:2]))
    return path


def test_extract_writes_features_paths_and_fingerprint(run_extract, extractor, dataset_root):
    paths = list_images(dataset_root / "drawn_people/query")
    run_extract(dataset_root / "drawn_people/query", paths[0])
    stored = np.load("features.npz", allow_pickle=False)
    assert stored["paths"].tolist() == [str(path) for path in paths]
    assert stored["fingerprint"] == extractor.fingerprint
    np.testing.assert_array_equal(stored["features"], extractor(paths))


def test_extract_crops_boxes_of_csv(run_extract, extractor, frame_path, synthetic_images):
    rows = ["path,camera,x1,y1,x2,y2", "frame.png,door,64,0,128,128", "frame.png,door,0,0,64,128", "frame.png,door,,,,"]
    Path("site/detections.csv").write_text("\n".join(rows))
    run_extract("site/detections.csv")
    stored = np.load("features.npz", allow_pickle=False)
    assert stored["paths"].tolist() == [str(frame_path)] * 3
    np.testing.assert_array_equal(stored["boxes"], [[64, 0, 128, 128], [0, 0, 64, 128], [np.nan] * 4])
    expected = extractor([synthetic_images.images[1], synthetic_images.images[0], frame_path])
    np.testing.assert_array_equal(stored["features"], expected)


def test_extract_rejects_box_outside_image_and_writes_nothing(run_extract, frame_path):
    Path("site/detections.csv").write_text("path,x1,y1,x2,y2\nframe.png,500,0,564,128")
    assert "frame.png: box must have" in run_extract("site/detections.csv", fails=True)
    assert not Path("features.npz").exists()
