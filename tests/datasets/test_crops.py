import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.datasets.crops import sample_crop_boxes
from haa_plugin.io.metadata import ImageRecord


@given(st.integers(0, 99), st.integers(2, 25), st.sampled_from([0.25, 0.5]), st.sampled_from([0, 0.25, 0.5]))
def test_sample_crop_boxes_satisfies_constraints_in_any_order(seed, count, area, overlap):
    rng = np.random.default_rng(seed)
    samples = [ImageRecord(f"{seed}_{index}.png", str(index % 2), str(rng.integers(3))) for index in range(count)]
    sizes = [(int(rng.integers(128, 300)), int(rng.integers(64, 120))) for _ in samples]
    boxes = np.array(sample_crop_boxes(samples, sizes, area, overlap))
    extents = boxes[:, 2:] - boxes[:, :2]
    assert np.array_equal(boxes, boxes.clip(0, 1))
    assert np.abs(extents - area**0.5).max() < 0.01
    for first, second in itertools.permutations(range(count), 2):
        if samples[first].pid == samples[second].pid and samples[first].camera != samples[second].camera:
            pair = boxes[[first, second]]
            intersection = (pair[:, 2:].min(0) - pair[:, :2].max(0)).clip(min=0).prod()
            assert intersection >= overlap * extents[first].prod() - 1e-9
    assert np.array_equal(sample_crop_boxes(samples[::-1], sizes[::-1], area, overlap)[::-1], boxes)


def test_sample_crop_boxes_is_machine_independent():
    (box,) = sample_crop_boxes([ImageRecord("/anywhere/0002_c1s1_000451_03.jpg", "2", "1")], [(128, 64)], 0.25, 0)
    assert (box * [64, 128, 64, 128]).tolist() == [20, 46, 52, 110]
