"""The declaration of a third-party graph's input."""

import numpy as np
import pytest

from haa_plugin import HAAError
from haa_plugin.inference.backends.input_spec import parse_input_spec


@pytest.mark.parametrize(
    ("text", "mean", "std"),
    [
        ("rgb,-1-1", [0.5] * 3, [0.5] * 3),
        ("STD=.25, RGB, Mean=0.5", [0.5] * 3, [0.25] * 3),
        ("rgb,mean=0.1,0.2,0.3,std=0.4,0.5,0.6,256x128", [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        ("rgb,mean=[0.1, 0.2, 0.3],std=(0.4, 0.5, 0.6),0-1", [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        ("bgr,mean=51,102,153,std=1,0-255", [0.6, 0.4, 0.2], [1 / 255] * 3),
    ],
)
def test_parse_input_spec_returns_rgb_normalization(text, mean, std):
    np.testing.assert_allclose(parse_input_spec(text).normalization, [mean, std])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "declare its input"),
        ("bgr", "declare its input"),
        ("0-1", "declare its input"),
        ("rgb,0-1,hwc", "unknown input field 'hwc'"),
        ("rgb,bgr,0-1", "declared once, got rgb and bgr"),
        ("rgb,mean=0.5", "std is missing"),
        ("rgb,mean=0.5,0.5,std=0.5", "mean must have 1 or 3 values"),
        ("rgb,mean=0.5,std=0", r"std must be in \(0, 1\]"),
        ("rgb,mean=nan,std=1", "unknown input field"),
        ("rgb,mean=123,std=58", "declare 0-255"),
        ("rgb,imagenet,mean=0.5,std=0.5", "must be 0-1 or 0-255"),
    ],
)
def test_parse_input_spec_rejects_invalid_declaration(text, message):
    with pytest.raises(HAAError, match=message):
        parse_input_spec(text)
