"""Files that release 0.2.0 (commit 40a78c5) wrote from synthetic images, with the results that it computed.

Their large weights repeat a short pattern, so that they compress. ``run/`` was interrupted after one of three epochs.
"""

import shutil
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import torch

from haa_plugin import Calibration, Extractor, Gallery


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format2")
    with tarfile.open(Path(__file__).parents[1] / "data" / "format2.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected(data_directory):
    return dict(np.load(data_directory / "expected.npz"))


@pytest.fixture(scope="module")
def images(expected):
    return torch.from_numpy(expected["images"])


@pytest.fixture(scope="module")
def extractor(data_directory):
    return Extractor(data_directory / "haa.pth", precision="fp32")


@pytest.fixture
def gallery(data_directory, extractor):
    with Gallery(shutil.copy(data_directory / "haa.db", "."), extractor) as gallery:
        yield gallery


@pytest.mark.parametrize("file_name", ["haa.pth", "torchreid.pth", "haa.onnx"])
def test_model_gives_stored_features_and_fingerprint(file_name, data_directory, images, expected):
    extractor = Extractor(data_directory / file_name, precision="fp32", backend="auto")
    model_name = Path(file_name).stem
    np.testing.assert_allclose(extractor(images), expected[model_name], atol=2e-4, rtol=1e-3)
    assert extractor.fingerprint == expected[f"{model_name}_fingerprint"]


def test_calibration_gives_stored_thresholds(data_directory, expected):
    calibration = Calibration.load(data_directory / "calibration.json")
    np.testing.assert_allclose([calibration.threshold(0.1), calibration.threshold(0.01)], expected["thresholds"])
    assert calibration.tracklets is not None


def test_gallery_gives_stored_matches(gallery, images, expected):
    results = gallery.search(images, 8)
    assert [[match.path for match in matches] for matches in results] == expected["match_paths"].tolist()
    distances = [[match.distance for match in matches] for matches in results]
    np.testing.assert_allclose(distances, expected["match_distances"], atol=2e-3)


def test_gallery_keeps_metadata(gallery, images):
    matches = gallery.search(images[:1], 8)[0]
    metadata = {match.path: (match.camera, match.track, match.time, match.tags) for match in matches}
    times = [datetime(2027, 1, 4, 9, 30, second, tzinfo=UTC) for second in range(6)]
    assert metadata["a"] == ("door", 1, times[0], {"shift": "day"})
    assert metadata["d"] == ("007", 1, times[3], {"shift": "night", "zone": "é"})
    assert metadata["f"] == ("hall", "x9", times[5], {"shift": "night", "zone": "é"})
    assert metadata["g"] == (None, None, None, {})


def test_gallery_keeps_tracklets(gallery, images, expected):
    matches = gallery.search(images[:1], 8, tracklets=True)[0]
    assert [match.path for match in matches] == expected["tracklet_paths"].tolist()
    np.testing.assert_allclose([match.distance for match in matches], expected["tracklet_distances"], atol=2e-3)


def test_gallery_keeps_calibration(gallery, data_directory):
    stored_calibration = Calibration.model_validate(gallery.storage.read_meta()["calibration"])
    assert stored_calibration == Calibration.load(data_directory / "calibration.json")


def test_gallery_accepts_export_of_its_model(data_directory, images, expected):
    extractor = Extractor(data_directory / "haa.onnx", backend="auto")
    with Gallery(shutil.copy(data_directory / "haa.db", "."), extractor) as gallery:
        assert [matches[0].path for matches in gallery.search(images, 1)] == list("abcd")


def test_interrupted_run_reaches_stored_weights(data_directory, expected, dataset_root, run_cli):
    shutil.copytree(data_directory / "run", "run")
    key = "classifier.of_global.0.weight"
    initial_error = np.linalg.norm(
        torch.load("run/last.pth")["state_dict"][key].numpy() - expected["resumed_classifier"]
    )
    assert "Resuming after epoch 1 of 3" in run_cli("train", "--config-file", "run/config.yaml", "--root", dataset_root)
    final_error = np.linalg.norm(
        torch.load("run/model.pth")["state_dict"][key].numpy() - expected["resumed_classifier"]
    )
    assert final_error < 0.1 * initial_error
