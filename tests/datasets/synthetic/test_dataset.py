from pathlib import Path

from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.io.discovery import list_images


def test_synthetic_dataset_is_deterministic(dataset_root):
    generate_synthetic_dataset(Path("copy"), train=8, test=6, cameras=2, shots=3)
    actual = [path.read_bytes() for path in list_images("copy")]
    assert actual == [path.read_bytes() for path in list_images(dataset_root / "drawn_people")]
