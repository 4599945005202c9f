import pytest
import torch
from PIL import Image

from haa_plugin.cli import main
from haa_plugin.io.box_columns import CROP_COLUMNS, BoxColumns
from haa_plugin.io.csv import read_table
from haa_plugin.io.discovery import list_images
from haa_plugin.io.image import read_image
from haa_plugin.layers import boxes
from haa_plugin.partial.preprocessor import GENERATED_NOTICE


def read_boxes(file):
    return torch.tensor([BoxColumns(CROP_COLUMNS).parse_normalized(row) for row in read_table(file, CROP_COLUMNS)])


@pytest.fixture(scope="module")
def directory(dataset_root, tmp_path_factory):
    """Contains ``crops``, a partial dataset, and ``predicted``, the output of ``haa align`` for its queries."""
    path = tmp_path_factory.mktemp("align")
    assert not main(["data", "write", "cropmarket1501_s50_o00", "--root", str(dataset_root), "--out", f"{path}/crops"])
    assert not main(["align", f"{path}/crops/query", "--out", f"{path}/predicted"])
    return path


def test_align_predicts_boxes_near_ground_truth(directory, run_cli):
    run_cli("align", directory / "crops/query", "--out", "expected", "--boxes", directory / "crops/dataset.csv")
    assert (
        0.7
        < boxes.compute_iou(read_boxes(directory / "predicted/boxes.csv"), read_boxes("expected/boxes.csv")).mean()
        < 1
    )


def test_align_writes_images_and_sheet(directory):
    assert len(list_images(directory / "predicted/completed")) == 12
    assert len(list_images(directory / "predicted/aligned")) == 12
    assert read_image(directory / "predicted/sheet.png").shape[0] == 4 * 132


def test_align_marks_generated_images(directory):
    for path in list_images(directory / "predicted/completed"):
        assert ".generated." in path.name
        with Image.open(path) as image:
            assert image.info["Comment"] == GENERATED_NOTICE


def test_align_rejects_nonempty_output_directory(directory, run_cli):
    assert "not empty" in run_cli("align", directory / "crops/query", "--out", directory / "predicted", fails=True)


def test_align_uses_ground_truth_joints(dataset_root, run_cli):
    source = dataset_root / "drawn_people"
    run_cli("align", source / "query", "--out", "out", "--joints", source / "annotations.csv")
    assert boxes.compute_iou(read_boxes("out/boxes.csv"), torch.tensor([[0.0, 0, 1, 1]])).mean() > 0.7
