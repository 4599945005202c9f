"""Files that release 0.1.0 (commit 4ca788e) wrote, with the features that it computed from them.

Their large weights repeat a short pattern, so that they compress. ``run/`` was interrupted after one of three epochs.
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from torchreid.utils import load_pretrained_weights

import haa_plugin
from haa_plugin import Extractor, Gallery, HAAError


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parents[1] / "data" / "format1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected(data_directory):
    return dict(np.load(data_directory / "expected.npz"))


@pytest.fixture(scope="module")
def images(expected):
    return torch.from_numpy(expected["images"])


@pytest.fixture(scope="module", params=["haa", "pmn", "host"])
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def extractor(model_name, data_directory):
    return Extractor(data_directory / f"{model_name}.pth", precision="fp32")


@pytest.fixture
def gallery_path(model_name, data_directory):
    return shutil.copy(data_directory / f"{model_name}.db", "gallery.db")


def test_model_gives_stored_features(model_name, extractor, images, expected):
    np.testing.assert_allclose(extractor(images), expected[model_name], atol=2e-4, rtol=1e-3)


def test_gallery_accepts_both_fingerprints(model_name, extractor, gallery_path, data_directory, images, expected):
    shutil.copy(data_directory / f"{model_name}.pth", ".")  # where the gallery expects its weights
    with Gallery(gallery_path) as gallery:
        gallery.add_features(["new"], -expected[model_name][:1], fingerprint=extractor.fingerprint)
        gallery.add_features(
            ["old"], -expected[model_name][1:2], fingerprint=str(expected[f"{model_name}_fingerprint"])
        )
        assert gallery.paths() == [*"abcd", "new", "old"]
        assert len(gallery.search(images)[0]) == 6


def test_gallery_accepts_only_its_resaved_model(model_name, gallery_path, data_directory, images, build_tiny_model):
    haa_plugin.save_model(haa_plugin.load_model(data_directory / f"{model_name}.pth"), "resaved.pth")
    resaved_extractor = Extractor("resaved.pth", precision="fp32")
    other_extractor = Extractor(build_tiny_model("resnet18_global"))
    for _ in range(2):  # before and after the gallery has stored the current fingerprint
        with pytest.raises(HAAError, match="another model"):
            Gallery(gallery_path, other_extractor)
        with Gallery(gallery_path, resaved_extractor) as gallery:
            assert max(matches[0].distance for matches in gallery.search(images, 1)) < 0.05


def test_gallery_erases_stored_token(data_directory):
    shutil.copy(data_directory / "host.db", ".")
    with closing(sqlite3.connect("host.db")) as connection, connection:
        connection.execute("""REPLACE INTO meta VALUES ('weights', '"https://example.org/m.pth?token=s3cret"')""")
    Gallery("host.db", data_directory / "host.pth").close()
    assert b"s3cret" not in Path("host.db").read_bytes()


def test_torchreid_loader_migrates_model(data_directory, images, expected, build_tiny_model):
    model = build_tiny_model("haa_resnet18", 4, dim=16, stripe_dim=8)
    load_pretrained_weights(model, str(data_directory / "haa.pth"))
    np.testing.assert_allclose(model.eval()(images).detach(), expected["haa"], atol=2e-4)


def test_load_state_dict_migrates_torchreid_checkpoint(data_directory, images, expected, build_tiny_model):
    model = build_tiny_model("resnet18_global", 4, dim=16)
    model.load_state_dict(torch.load(data_directory / "stock.pth")["state_dict"])
    np.testing.assert_allclose(model.eval()(images).detach(), expected["stock"], atol=2e-4)


def test_extractor_migrates_torchreid_checkpoint(data_directory, images, expected):
    haa_plugin.register_model("test_format1", "resnet18_global", backbone="test_resnet", dim=16)
    extractor = Extractor(data_directory / "stock.pth", name="test_format1", precision="fp32")
    np.testing.assert_allclose(extractor(images), expected["stock"], atol=2e-4)


@pytest.fixture
def resume_command(data_directory, dataset_root):
    shutil.copytree(data_directory / "run", "run")
    return ["train", "--config-file", "run/config.yaml", "--root", dataset_root, "haa.device", "cpu"]


def test_interrupted_run_rejects_other_settings(resume_command, run_cli):
    assert "holds a different run" in run_cli(*resume_command, "haa.clip_grad", 1, fails=True)


def test_interrupted_run_reaches_stored_weights(resume_command, expected, run_cli):
    initial_weight = torch.load("run/last.pth")["state_dict"]["classifier.of_global.0.weight"].numpy()
    assert "Resuming after epoch 1 of 3" in run_cli(*resume_command)
    final_weight = torch.load("run/model.pth")["state_dict"]["classifier.of_global.0.weight"].numpy()
    assert np.linalg.norm(final_weight - expected["whole"]) < 0.1 * np.linalg.norm(initial_weight - expected["whole"])


def test_fingerprint_is_stable(data_directory):
    assert Extractor(data_directory / "haa.pth").fingerprint[:16] == "cffa12c3b5a974c0"
