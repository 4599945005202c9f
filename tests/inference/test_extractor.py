"""The Extractor's inputs and outputs, and its use in other processes."""

import copy
import multiprocessing
import os
import pickle
import sys

import numpy as np
import pytest
import torch
import torchreid
from fake_cuda import emulate_cuda
from PIL import Image

import haa_plugin
from haa_plugin import Extractor, HAAError
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import read_image
from helpers import are_state_dicts_equal, as_batch, copy_state_dict, run_subprocess, update_bn_statistics

TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def model(run_directory):
    return haa_plugin.load_model(run_directory / "model.pth").eval()


@pytest.fixture(scope="module")
def extractor(model):
    return Extractor(model, "cpu", precision="fp32", batch_size=5)


@pytest.fixture(scope="module")
def paths(dataset_root):
    return list_images(dataset_root / "drawn_people/query")


@pytest.fixture(scope="module")
def frame(synthetic_images):
    """A BGR frame with pedestrians at [10, 20, 74, 148] and [416, 112, 480, 240]."""
    frame = np.full((240, 480, 3), 110, np.uint8)
    frame[20:148, 10:74] = synthetic_images.images[0][..., ::-1]
    frame[112:, 416:] = synthetic_images.images[1][..., ::-1]
    return frame


@pytest.fixture(scope="module", params=["torch", "onnxruntime", "openvino"])
def multithreaded_extractor(request, run_directory, paths):
    """An extractor whose thread pools have started."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    extractor = Extractor(run_directory / "model.pth", "cpu", backend=request.param, precision="fp32")
    extractor(paths)
    yield extractor
    torch.set_num_threads(thread_count)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda paths: map(str, paths),
        lambda paths: [Image.open(path) for path in paths],
        lambda paths: np.stack([read_image(path) for path in paths]),
        lambda paths: as_batch(paths, (96, 32)),
    ],
    ids=["paths", "iterator", "pil", "array", "tensor"],
)
def test_extractor_matches_model_for_batch_input(convert, extractor, model, paths):
    torch.testing.assert_close(extractor(convert(paths)), model(as_batch(paths, (96, 32))), atol=1e-4, rtol=0)


@pytest.mark.parametrize("convert", [str, Image.open, read_image, lambda path: as_batch([path], (96, 32))[0]])
def test_extractor_accepts_single_image(convert, extractor, paths):
    torch.testing.assert_close(extractor(convert(paths[0])), extractor(paths)[:1], atol=1e-4, rtol=0)


def test_extractor_returns_no_rows_for_empty_input(extractor):
    assert extractor([]).shape == (0, 80)


def test_extractor_does_not_modify_module(model):
    module = copy.deepcopy(model).train()
    state_dict = copy_state_dict(module)
    Extractor(module, "cpu", precision="fp32")
    assert module.training
    assert are_state_dicts_equal(state_dict, copy_state_dict(module))


def test_extractor_default_precision_matches_fp32(extractor, model, paths):
    assert torch.cosine_similarity(Extractor(model)(paths), extractor(paths)).min() > 0.995


@pytest.mark.parametrize(
    ("arguments", "cause"), [({"model": "haa_mgn"}, "no such weights file"), ({"batch_size": 0}, "at least 1, got 0")]
)
def test_extractor_rejects_invalid_arguments(arguments, cause):
    with pytest.raises(HAAError, match=cause):
        Extractor(**arguments)


@pytest.mark.parametrize("adjust", [np.copy, lambda image: image // 12, lambda image: 255 - image // 4])
def test_extractor_accepts_dark_or_bright_tensor_of_any_size(adjust, extractor, synthetic_images):
    image = adjust(synthetic_images.images[0])
    assert torch.cosine_similarity(extractor(as_batch([image], (128, 64))), extractor(image)) > 0.99


@pytest.mark.parametrize("name", ["osnet_ain_x0_25", "pcb_p4", "shufflenet_v2_x0_5", "densenet121"])
def test_extractor_accepts_torchreid_module(name, images):
    model = update_bn_statistics(torchreid.models.build_model(name, 3, pretrained=False), images)
    with torch.no_grad():
        expected = model(images)
    assert torch.cosine_similarity(Extractor(model, "cpu", precision="fp32")(images), expected).min() > 0.9999
    assert Extractor(model)(images).shape == expected.shape


def test_tracklet_pools_frame_features(extractor, paths):
    np.testing.assert_array_equal(extractor.tracklet(paths), pool_features(extractor.compute_features(paths))[0])


def test_tracklet_rejects_empty_input(extractor):
    with pytest.raises(HAAError, match="at least one image"):
        extractor.tracklet([])


@pytest.mark.parametrize(
    "convert",
    [np.copy, np.ndarray.tolist, torch.tensor, lambda boxes: boxes + 0.4, lambda boxes: boxes + (boxes == 480) * 30],
    ids=["array", "list", "tensor", "fractional", "clipped"],
)
def test_get_features_returns_features_of_crops(convert, extractor, frame, synthetic_images):
    boxes = convert(np.array([[10, 20, 74, 148], [416, 112, 480, 240]]))
    np.testing.assert_allclose(extractor.get_features(boxes, frame), extractor(synthetic_images.images[:2]), atol=1e-5)


def test_get_features_accepts_single_box_and_grayscale_frame(extractor, frame):
    expected = extractor(frame[20:148, 10:74, [0, 0, 0]])
    np.testing.assert_allclose(extractor.get_features([10, 20, 74, 148], frame[..., 0]), expected, atol=1e-5)


@pytest.mark.parametrize("boxes", [None, [], np.empty((0, 4)), np.empty((0, 5))])
def test_get_features_returns_no_rows_without_boxes(boxes, extractor, frame):
    assert extractor.get_features(boxes, frame).shape == (0, 80)


def test_get_features_gives_degenerate_boxes_unit_vectors_that_match_nothing(extractor, frame, synthetic_images):
    boxes = [[500, 0, 560, 120], [-64, 0, 5, 128], [74, 148, 10, 20], [9, 9, 9, 90], [np.nan] * 4, [0, 0, np.inf, 99]]
    features = np.vstack([extractor.get_features(rows, frame) for rows in ([*boxes, [10, 20, 74, 148]], boxes)])
    cosines = features @ features.T
    np.testing.assert_allclose(features[6], extractor(synthetic_images.images[0])[0], atol=1e-5)
    np.testing.assert_allclose(cosines.diagonal(), 1, atol=1e-4)
    assert (cosines - np.eye(13)).max() < 0.6


def test_extractor_synchronizes_with_gpu_once_for_many_batches(extractor, model, paths):
    with emulate_cuda(), pytest.MonkeyPatch.context() as patch:
        gpu_extractor = Extractor(model, "cuda", precision="fp32", batch_size=4)
        synchronizations = []
        patch.setattr("fake_cuda.KernelMode.record_synchronization", lambda _, reason: synchronizations.append(reason))
        features = gpu_extractor.compute_features(paths)
    assert len(synchronizations) == 1, synchronizations
    np.testing.assert_allclose(features, extractor(paths), atol=1e-4)


def test_backend_matches_torch_for_paths_tensors_and_branches(multithreaded_extractor, extractor, paths):
    expected = extractor.branches(paths)
    torch.testing.assert_close(multithreaded_extractor.branches(paths), expected, atol=1e-3, rtol=0)
    for images in (paths, as_batch(paths, (96, 32)).requires_grad_()):
        torch.testing.assert_close(multithreaded_extractor(images), expected["feature"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_extractor_copy_gives_same_features(clone, multithreaded_extractor, paths):
    torch.testing.assert_close(clone(multithreaded_extractor)(paths), multithreaded_extractor(paths))


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_extractor_runs_in_new_process(start_method, multithreaded_extractor, paths):
    if multithreaded_extractor.backend.name == "torch" and not os.environ.get("HAA_EXHAUSTIVE"):
        pytest.skip("importing torch in the child takes seconds; set HAA_EXHAUSTIVE")
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        features = pool.apply_async(multithreaded_extractor.compute_features, [paths]).get(TIMEOUT_SECONDS)
    np.testing.assert_allclose(features, multithreaded_extractor(paths), atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_extractor_runs_in_forked_child_after_running_in_parent(multithreaded_extractor, paths, frame):
    batch = as_batch(paths, (128, 64))

    def compute_all_features():
        box_features = multithreaded_extractor.get_features([10, 20, 74, 148], frame)
        return np.vstack([multithreaded_extractor(paths), multithreaded_extractor(batch), box_features])

    expected = compute_all_features()
    child = multiprocessing.get_context("fork").Process(target=lambda: np.save("child.npy", compute_all_features()))
    child.start()
    child.join(TIMEOUT_SECONDS)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
    np.testing.assert_allclose(np.load("child.npy"), expected, atol=1e-5)
    np.testing.assert_allclose(compute_all_features(), expected, atol=1e-5)


def test_extractor_with_cached_conversion_does_not_import_torch(run_directory, paths):
    weights = run_directory / "model.pth"
    expected = Extractor(weights, backend="onnxruntime", precision="fp32")(paths[0])
    script = (
        "import sys, numpy as np, haa_plugin\n"
        "extractor = haa_plugin.Extractor(sys.argv[1], backend='onnxruntime', precision='fp32')\n"
        "np.save('features.npy', extractor.compute_features(sys.argv[2]))\n"
        "extractor.get_features([[0, 0, 20, 40], [0, 0, 0, 0]], np.zeros((50, 50, 3), np.uint8))\n"
        "print('torch' in sys.modules)"
    )
    assert run_subprocess(sys.executable, "-c", script, weights, paths[0]).strip() == "False"
    np.testing.assert_allclose(np.load("features.npy"), expected, atol=1e-5)
