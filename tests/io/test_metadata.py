import numpy as np
import pytest

from haa_plugin.errors import HAAError
from haa_plugin.io.metadata import ImageMetadata, get_id_key


@pytest.mark.parametrize("track", [2**64 - 1, np.uint64(2**63), np.float32(7), np.array(7)])
def test_metadata_accepts_integer_track(track):
    assert ImageMetadata.from_arguments(track=track).track == int(track)


@pytest.mark.parametrize("track", [2**64, 1.5, np.inf, " ", [1]])
def test_metadata_rejects_malformed_track(track):
    with pytest.raises(HAAError, match="track must be a str or an int"):
        ImageMetadata.from_arguments(track=track)


def test_metadata_merge_keeps_unspecified_fields():
    merged = ImageMetadata("door", 7, tags={"a": 1}) | ImageMetadata(track=8, tags={"b": 2})
    assert merged == ImageMetadata("door", 8, tags={"a": 1, "b": 2})


def test_id_key_ignores_number_format():
    assert set(map(get_id_key, [7, 7.0, "7", "007"])) == {"7"}
