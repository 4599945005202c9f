"""`haa forget`."""

import numpy as np
import pytest

from haa_plugin import Gallery


@pytest.fixture
def gallery():
    with Gallery("g.db", create=True) as gallery:
        tags = [{"consent": value} for value in ("withdrawn", "granted", "granted")]
        gallery.add_features("abc", np.eye(3), fingerprint="x", camera=["door", "door", "hall"], track=1, tags=tags)
        yield gallery


@pytest.mark.parametrize(
    ("arguments", "expected_paths"),
    [
        (["--camera", "door"], ["c"]),
        (["--tag", "Consent=withdrawn"], ["b", "c"]),
        (["--camera", "hall", "--tag", "consent=withdrawn"], ["a", "b", "c"]),
        (["--older-than", "30d"], ["a", "b", "c"]),
    ],
)
def test_forget_removes_the_selected_entries(arguments, expected_paths, gallery, run_cli):
    output = run_cli("forget", "--gallery", "g.db", *arguments)
    assert f"{3 - len(expected_paths)} removed; {len(expected_paths)} images" in output
    assert gallery.paths() == expected_paths


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "specify what to remove"),
        (["--older-than", "30"], "30d"),
        (["--older-than", ""], "30d"),
        (["--track", "1", "--camera", ""], "camera must be"),
        (["--track", "1", "--since", ""], "''"),
        (["--tag", "consnet=withdrawn"], "no entry has a 'consnet' tag"),
        (["--tag", "consent=Withdrawn"], "granted, withdrawn"),
        (["--tag", "a=1", "--tag", "a=2"], "must have one value"),
        (["--camera", "dor"], "unknown camera 'dor'"),
        (["--track", "2"], "unknown track '2'"),
    ],
)
def test_forget_fails_on_an_invalid_filter(arguments, cause, gallery, run_cli):
    assert cause in run_cli("forget", "--gallery", "g.db", *arguments, fails=True)
    assert len(gallery) == 3


def test_unknown_camera_does_not_block_the_others(gallery, run_cli):
    run_cli("forget", "--gallery", "g.db", "--camera", "door", "--camera", "roof", fails=True)
    assert gallery.paths() == ["c"]


def test_forget_fails_on_a_tag_of_an_empty_gallery(run_cli):
    Gallery("g.db", create=True).close()
    assert "no entry has a 'consent' tag" in run_cli("forget", "--gallery", "g.db", "--tag", "consent=no", fails=True)
