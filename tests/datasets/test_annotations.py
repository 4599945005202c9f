from pathlib import Path

import torch

from haa_plugin.datasets.annotations import read_annotations
from haa_plugin.io.image import write_image


def test_read_annotations_reads_training_boxes_in_pixels_or_fractions(synthetic_images):
    write_image(Path("a.png"), synthetic_images.images[0])
    rows = ["a.png;train;16 0 48 32", "a.png;Train;[0.25, 0, 0.75, 0.25]", "a.png;train;", "a.png;query;1 1 9 9"]
    Path("t.csv").write_text("\n".join(["path;split;box", *rows]))
    assert read_annotations("t.csv", None, keypoints=False).boxes.tolist() == [[0.25, 0, 0.75, 0.25]] * 2


def test_write_annotations_writes_consistent_keypoints_and_boxes(dataset_root):
    file = dataset_root / "drawn_people/annotations.csv"
    expected = read_annotations(file, None, keypoints=False).boxes
    torch.testing.assert_close(read_annotations(file, None, keypoints=True).boxes, expected, atol=1e-3, rtol=0)
