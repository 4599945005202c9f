"""`haa compare` and `haa calibrate`, with a trained model on synthetic pedestrians."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import haa_plugin
from haa_plugin import Calibration, Extractor, HAAError
from haa_plugin.cli import main
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import write_image


@pytest.fixture(scope="module")
def weights(run_directory):
    return "--weights", run_directory / "model.pth"


@pytest.fixture(scope="module")
def site(tmp_path_factory, weights):
    """A directory with a dataset of 24 identities, and their calibration `c.json`."""
    directory = tmp_path_factory.mktemp("site")
    generate_synthetic_dataset(directory / "data", seed=3, train=12, test=12, cameras=2, shots=2)
    assert main(list(map(str, ["calibrate", directory / "data", *weights, "--out", directory / "c.json"]))) == 0
    return directory


@pytest.fixture(scope="module")
def paths(site):
    return list_images(site / "data/query")


@pytest.fixture
def run_compare(run_cli, weights, site):
    return lambda *arguments, **options: run_cli(
        "compare", *weights, "--calibration", site / "c.json", *arguments, **options
    )


@pytest.fixture
def other_weights(run_directory):
    haa_plugin.save_model(haa_plugin.load_model(run_directory / "model.pth", feature="global"), "other.pth")
    return "--weights", "other.pth"


def test_compare_accepts_identical_crop(run_compare, paths):
    assert "0.000: the same person" in run_compare(paths[0], shutil.copy(paths[0], "copy.png"))


def test_compare_accepts_identical_tracklet(run_compare, paths):
    Path("frames").mkdir()
    for path in paths[:2]:
        shutil.copy(path, "frames")
    assert "0.000: the same person" in run_compare("frames", "frames")


@pytest.mark.parametrize("shape", [(128, 64, 3), (720, 1280, 3)])
def test_compare_is_undecided_for_non_person(run_compare, shape):
    write_image(Path("flat.png"), np.full(shape, 3, np.uint8))
    output = run_compare("flat.png", "flat.png")
    assert "0.000: undecided" in output
    assert "no person crop" in output


def test_compare_json_matches_api(run_compare, paths, weights, site):
    result = json.loads(run_compare(paths[0], paths[-1], "--format", "json"))
    (distance,) = pdist(Extractor(weights[1]).compute_features([paths[0], paths[-1]]))
    assert result["distance"] == pytest.approx(distance, abs=0.02)
    assert result["rule"]["threshold"] == Calibration.load(site / "c.json").threshold()
    assert bool(result["same"]) == (result["distance"] < result["rule"]["threshold"])


def test_compare_is_undecided_with_only_training_calibration(run_cli, paths, weights):
    result = json.loads(run_cli("compare", paths[0], paths[0], *weights, "--format", "json"))
    assert (result["same"], result["decision"], result["rule"]) == (None, "undecided", None)


def test_compare_is_undecided_without_calibration(run_cli, paths, other_weights):
    assert "no calibration" in run_cli("compare", paths[0], paths[-1], *other_weights)


def test_compare_rejects_calibration_of_other_model(run_compare, paths, other_weights):
    assert "made with another model" in run_compare(paths[0], paths[-1], *other_weights, fails=True)


def test_compare_binds_python_calibration_to_its_model(run_cli, site, weights, other_weights):
    paths = list_images(site / "data/train")
    haa_plugin.calibrate(Extractor(weights[1])(paths), [path.stem[:-5] for path in paths]).save("python.json")
    arguments = "compare", *paths[:2], "--calibration", "python.json"
    run_cli(*arguments, *weights)
    assert "made with another model" in run_cli(*arguments, *other_weights, fails=True)


def test_calibrate_excludes_training_identities(run_cli, dataset_root, weights):
    output = run_cli("calibrate", dataset_root / "drawn_people/annotations.csv", *weights)
    assert "8 identities are excluded" in output
    assert "fewer than 20" in output


def test_calibrate_rejects_training_set(run_cli, dataset_root, weights):
    assert "trained on all" in run_cli("calibrate", dataset_root / "drawn_people/train", *weights, fails=True)


def test_calibrate_stores_calibration_in_gallery(run_cli, site, paths, weights):
    run_cli("index", site / "data/gallery", "--gallery", "g.db", *weights)
    assert "no calibration" in run_cli("search", paths[0], "--gallery", "g.db")
    output = run_cli("calibrate", site / "data", "--gallery", "g.db")
    assert "Images of 24 people" in output
    assert "Tracklets of 24 people" in output
    output = run_cli("search", paths[0], "--gallery", "g.db", "--false-match-rate", "1e-30")
    assert "Nobody is within" in output
    assert "extrapolated from 24 people" in output
    assert "model's own" not in output


def test_trained_model_carries_calibration_of_its_test_features(run_directory, dataset_root):
    extractor = Extractor(run_directory / "model.pth")
    paths = [*list_images(dataset_root / "drawn_people/query"), *list_images(dataset_root / "drawn_people/gallery")]
    pids = np.array([int(path.stem.removeprefix("b_")[:4]) for path in paths])
    impostors = pdist(extractor.compute_features(paths))[pdist(pids[:, None]) > 0]
    point = Calibration.from_extractor(extractor).points[-1]
    assert (impostors < point.threshold).mean() == pytest.approx(point.average_rate, abs=0.02)


def test_trained_model_has_no_calibration_at_other_input_size(run_directory):
    with pytest.raises(HAAError, match="has no calibration"):
        Calibration.from_extractor(Extractor(run_directory / "model.pth", input_size=(64, 32)))
