import pytest

from haa_plugin.datasets import clothing
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import from_records
from haa_plugin.errors import HAAError
from haa_plugin.io.discovery import list_images
from helpers import build_data_manager, open_dataset, write_random_images


def get_ids(records):
    return [record[1:3] for record in records]


@pytest.mark.parametrize("color", ["black", "white"])
def test_black_reid_drops_prefix_in_test_split_only(color, capsys):
    names = ["train/b_12_c1_0.jpg", "train/12_c2_0.png", "query/b_0007_c1_0.jpg", "gallery/7_c3s1_0.JPG"]
    write_random_images(f"{color}_reid", names)
    dataset = open_dataset(f"{color}_reid", ".", "train")
    assert get_ids(dataset.train) == [(0, 1), (1, 0)]
    assert get_ids(dataset.query + dataset.gallery) == [(7, 0), (7, 2)]
    assert clothing.label_clothing(from_records(dataset.train)) == ([False, True], ["dataset"] * 2, color)
    notes = capsys.readouterr().err
    assert "merges 1 pairs of test ids" in notes
    assert "leaks identities" in notes


def test_market1501_accepts_any_image_format(writable_dataset_root):
    for path in list_images(writable_dataset_root / "market1501")[::2]:
        path.rename(path.with_suffix(".png"))
    assert len(read_splits("market1501", writable_dataset_root).train) == 36


@pytest.mark.parametrize(
    ("name", "query", "gallery"),
    [
        *(("partial_reid_multishot", f"{directory}/partial_body_images/{{:03d}}_001.jpg",
           f"{directory}/whole_body_images/{{:03d}}_001.jpg")
          for directory in ("Partial-REID_Dataset", "Partial_REID", "PartialREID")),
        ("partial_reid_occluded", "partial_reid/occluded_body_images/{:03d}_001.jpg",
         "partial_reid/whole_body_images/{:03d}_001.jpg"),
        ("partial_ilids", "Partial_iLIDS/Probe/{}.jpg", "Partial_iLIDS/Gallery/{}.jpg"),
        ("partial_ilids", "PartialiLIDS/query/{}_1.jpg", "PartialiLIDS/gallery/{}_2.jpg"),
        ("occluded_reid", "Occluded_REID/occluded_body_images/{0:03d}/{0:03d}_01.tif",
         "Occluded_REID/whole_body_images/{0:03d}/{0:03d}_01.tif"),
        ("occluded_reid", "OccludedREID/query/{}_1.jpg", "OccludedREID/gallery/{}_1.jpg"),
    ],
)  # fmt: skip
def test_test_only_dataset_is_target_but_not_source(name, query, gallery):
    write_random_images(".", [pattern.format(pid) for pattern in (query, gallery) for pid in (1, 2)])
    target = open_dataset(name, ".")
    assert get_ids(target.query) == [(1, 0), (2, 0)]
    assert get_ids(target.gallery) == [(1, 1), (2, 1)]
    with pytest.raises(HAAError, match="use it as a target"):
        build_data_manager(".", sources=name)
