import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.utils.labels import encode_labels


@given(st.lists(st.integers(-5, 5)) | st.lists(st.text("ab1", max_size=2)), st.sampled_from([list, np.array]))
def test_encode_labels_sorts_like_numpy(labels, container):
    classes, codes = np.unique(labels, return_inverse=True)
    encoded = encode_labels(container(labels), sort=True)
    assert (encoded.codes.tolist(), encoded.classes) == (codes.tolist(), classes.tolist())


@pytest.mark.parametrize(
    ("labels", "key", "expected"),
    [
        (["b", None, "a", "b"], None, [0, -1, 1, 0]),
        (["07", 7, None], int, [0, 0, -1]),
        (torch.tensor([4, 2, 4]), None, [0, 1, 0]),
    ],
)
def test_encode_labels_numbers_by_first_appearance(labels, key, expected):
    assert encode_labels(labels, key=key).codes.tolist() == expected
