import shlex
from pathlib import Path

import numpy as np
import pytest

from haa_plugin.datasets.custom import read_custom_dataset
from haa_plugin.errors import HAAError
from haa_plugin.io.image import read_image, write_image

SOURCE = Path("data")


def create_files(names):
    """Reading a directory decodes no image, so empty files suffice."""
    for name in names:
        (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
        (SOURCE / name).touch()


def format_grid(pattern):
    return [pattern.format(p=pid, c=camera, k=shot) for pid in range(1, 9) for camera in (1, 12) for shot in range(3)]


def read_csv(*lines):
    Path("data.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_custom_dataset(Path("data.csv"))


def get_pids(samples):
    return {sample.pid for sample in samples}


@pytest.fixture
def splits_without_cameras():
    create_files(f"{pid}/IMG_{shot}.JPG" for pid in ("Zoë", "007", "7", "a b", "人", "x", "y") for shot in range(3))
    return read_custom_dataset(SOURCE)


def test_read_custom_holds_out_disjoint_identities(splits_without_cameras):
    splits = splits_without_cameras
    assert len(get_pids(splits.train)) == 5
    assert get_pids(splits.query) == get_pids(splits.gallery)
    assert not get_pids(splits.train) & get_pids(splits.query)
    assert (len(splits.query), len(splits.gallery)) == (2, 4)


def test_read_custom_reports_missing_cameras(splits_without_cameras):
    assert "no cameras were given" in splits_without_cameras.notes[-1]


def test_read_custom_split_depends_on_seed_only(splits_without_cameras):
    assert read_custom_dataset(SOURCE) == splits_without_cameras
    assert get_pids(read_custom_dataset(SOURCE, seed=3).query) != get_pids(splits_without_cameras.query)


@pytest.mark.parametrize(
    "pattern",
    [
        "{p:04d}_c{c}s1_{k}.jpg",
        "{p}/{p}_C{c}_{k}.png",
        "p{p}/{p}{c}{k}_c{c}.png",
        "p{p}/2024011{k}_c{c}_1200.png",
        "person {p}/frame_c{c}_{k}.png",
    ],
)
def test_read_custom_parses_market_names(pattern):
    create_files(
        pattern.format(p=pid, c=camera, k=shot) for pid in range(1, 7) for camera in (1, 2) for shot in range(2)
    )
    splits = read_custom_dataset(SOURCE)
    assert [len(samples) for samples in splits.to_dict().values()] == [16, 4, 4]
    assert {sample.camera for sample in splits.query} == {"1", "2"}
    assert len(get_pids(splits.train)) == 4


def test_read_custom_accepts_identity_named_like_split():
    create_files(f"unpacked/{pid}/{shot}.png" for pid in ("Ann", "Val", "Max", "Zoe") for shot in range(2))
    splits = read_custom_dataset(SOURCE)
    assert get_pids(splits.train + splits.gallery) == {"Ann", "Val", "Max", "Zoe"}


def test_read_custom_requires_standard_split_names():
    create_files(f"{directory}/{shot}.png" for directory in ("Train/a", "Train/b", "eval/c") for shot in range(2))
    with pytest.raises(HAAError, match="eval: is next to a split directory"):
        read_custom_dataset(SOURCE)
    (SOURCE / "eval").rename(SOURCE / "test")
    assert list(map(get_pids, read_custom_dataset(SOURCE).to_dict().values())) == [{"a", "b"}, {"c"}, {"c"}]


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("cam{c}/person{p}/{k}.png", "{camera}/{person}/*"),
        ("cam{c}/track{p}/{k}.png", "{camera}/{person}/*"),
        ("site/one/p{p}/hall{c}/{k}.png", "site/one/{person}/{camera}/*"),
        ("{p:04d}/{p:04d}C{c}T{k:04d}F001.jpg", "**/{person}C{camera}T{track}F*"),
        ("camera {c}/{p}_C{c}_{k}.png", "*/{person}_c{camera}*"),
        ("door{c}/{p}_c{c}_{k}.png", "*/{person}_c{camera}*"),
        ("x{p}/{k}{c}_c{c}.png", "{person}/*_c{camera}*"),
        ("2024011{k}_c{c}_{p}.png", "*_c{camera}_{person}*"),
        ("hall{c}/p{p}_{k}.png", "{camera}/{person}_*"),
        ("frame{k}_c{c}_{p}.png", "*_c{camera}_{person}*"),
        ("Cam-{c}/{p}_{k}.png", "{camera}/{person}_*"),
    ],
)
def test_read_custom_suggests_layout_for_ambiguous_tree(pattern, layout):
    create_files(format_grid(pattern))
    with pytest.raises(HAAError) as error:
        read_custom_dataset(SOURCE)
    assert f"--layout {shlex.quote(layout)}" in str(error.value)
    splits = read_custom_dataset(SOURCE, layout=layout)
    assert not splits.errors
    assert "48 images, 8 identities (" in splits.notes[0]
    assert "), 2 cameras (" in splits.notes[0]
    assert [len(get_pids(samples)) for samples in splits.to_dict().values()] == [6, 2, 2]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("{camera}/{who}/*", "has {who}, which is not one of"),
        ("{person}/*", "does not fit the layout"),
        ("*/*/*", "layout must have a field"),
        ("{split}/{person}/*", "split must be"),
    ],
)
def test_read_custom_rejects_invalid_layout(layout, message):
    create_files(format_grid("cam{c}/track{p}/{k}.png"))
    with pytest.raises(HAAError, match=message):
        read_custom_dataset(SOURCE, layout=layout)


def test_read_custom_reports_layout_without_identities():
    create_files(format_grid("cam{c}/track{p}/{k}.png"))
    assert "a track is not an identity" in read_custom_dataset(SOURCE, layout="{camera}/{track}/*").errors[0]


@pytest.mark.parametrize(
    "directories", [("train/0001", "test/1"), ("query/007", "gallery/7"), ("Anna", "anna"), ("train/P01", "test/p1")]
)
def test_read_custom_reports_ambiguous_pids(directories):
    create_files(f"{directory}/{shot}.png" for directory in directories for shot in range(3))
    assert "may be one identity or two" in read_custom_dataset(SOURCE).errors[0]


def test_read_custom_uses_tracks_as_cameras():
    create_files(f"{pid}/t{track}/{shot}.png" for pid in "abcdef" for track in range(2) for shot in range(3))
    splits = read_custom_dataset(SOURCE, layout="{person}/{track}/*")
    assert {(sample.camera, sample.track) for sample in splits.test_samples} == {("t0", "t0"), ("t1", "t1")}


def test_read_custom_normalizes_ids():
    rows = ["a,Zo\u00eb M,1,query,-1", "b,Zoe\u0308\u00a0M,2.0,Gallery", "c,12.0,1.0,train,007", "d,12,02,train,7"]
    splits = read_csv("path,person,camera,split,track", *rows)
    assert [sample[1:4] for sample in splits.train] == [("12", "1", "7"), ("12", "2", "7")]
    assert {(sample.pid, sample.track) for sample in splits.test_samples} == {("Zo\u00eb M", None)}


def test_read_custom_prefers_identity_column_to_id():
    splits = read_csv("id,image,Identity,cam", *format_grid("{p}0{c}{k},{p}_{c}_{k}.png,{p},{c}"))
    assert len(get_pids(splits.train + splits.gallery)) == 8
    assert "image, Identity, cam" in splits.notes[0]


def test_read_custom_reports_row_numbers_as_pids():
    splits = read_csv("id,image,label", *format_grid("{p}0{c}{k},{p}_{c}_{k}.png,{p}"))
    assert "every image has a unique person" in splits.errors[0]


def test_read_custom_rejects_two_pid_columns():
    with pytest.raises(HAAError, match="both 'pid' and 'identity' could be the person"):
        read_csv("pid,image,identity", "1,a.png,2")


def test_read_custom_ignores_time_column():
    assert not read_csv("path,person,date", *format_grid("{p}_{c}_{k}.png,{p},01/02/2027")).errors


def test_read_custom_skips_junk():
    rows = [row.replace(",8,", ",-1,").replace(",7,", ",Nan,") for row in format_grid("{p}_{c}_{k}.png,{p},{c}")]
    splits = read_csv("path,person,camera", *rows)
    assert get_pids(splits.train + splits.gallery) == {*"123456", "Nan"}
    assert not splits.errors
    assert "6 images of person -1 are junk" in " ".join(splits.notes)


@pytest.mark.parametrize("placeholder", ["N/A", "n/a", "#N/A", "NaN", "None", "unknown", "?", "#REF!", "1.23E+11"])
def test_read_custom_reports_placeholder_pids(placeholder):
    rows = [row.replace(",6,", f",{placeholder},") for row in format_grid("{p}_{c}_{k}.png,{p},{c}")]
    errors = read_csv("path,person,camera", *rows).errors
    assert len(errors) == 6
    assert f"placeholder {placeholder!r}; write -1" in errors[0]


@pytest.fixture
def frame():
    image = np.random.default_rng(0).integers(256, size=(90, 160, 3), dtype=np.uint8)
    write_image(Path("frame.png"), image)
    return image


def test_read_custom_crops_person_boxes(frame):
    rows = ["frame.png,a,query,10,20,30,60", "frame.png,b,gallery,100,5,20,50"]
    splits = read_csv("path,person,split,left,top,width,height", *rows)
    assert np.array_equal(read_image(splits.query[0].path), frame[20:80, 10:40])
    assert np.array_equal(read_image(splits.gallery[0].path), frame[5:55, 100:120])


def test_read_custom_recrops_overwritten_frame(frame):
    lines = ["path,person,split,x1,y1,x2,y2", "frame.png,a,query,10,20,40,80"]
    read_csv(*lines)
    write_image(Path("frame.png"), frame // 2)
    assert np.array_equal(read_image(read_csv(*lines).query[0].path), frame[20:80, 10:40] // 2)


@pytest.mark.parametrize(("box", "message"), [("500,20,540,80", "inside the 160x90"), ("0.1,0.1,0.3,0.9", "in pixels")])
def test_read_custom_reports_invalid_box(box, message, frame):
    splits = read_csv("path,person,x1,y1,x2,y2", "frame.png,a,10,20,40,80", f"frame.png,b,{box}")
    assert message in splits.errors[0]


def test_read_custom_does_not_crop_head_shoulder_boxes(dataset_root):
    directory = dataset_root / "drawn_people"
    splits = read_custom_dataset(directory / "annotations.csv")
    assert {sample.path for sample in splits.train + splits.test_samples} == set(map(str, directory.rglob("*.png")))
