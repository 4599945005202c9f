import hashlib
import json
from pathlib import Path

from haa_plugin.io.files import lock_directory
from helpers import write_random_images


def test_results_avoid_a_locked_directory_and_identify_the_model(run_directory, dataset_root, run_cli):
    weights = run_directory / "model.pth"
    with lock_directory(Path("out")):
        run_cli("test", "--weights", weights, "--root", dataset_root, "-t", "drawn_people", "data.save_dir", "out")
    metadata = json.loads(Path("out/test-1/tested.json").read_text())
    assert not Path("out/metrics.json").exists()
    assert metadata["weights"] == str(weights)
    assert metadata["sha256"] == hashlib.sha256(weights.read_bytes()).hexdigest()


def test_ranking_images_do_not_collide_for_equal_query_names(run_directory, run_cli):
    write_random_images("custom/test", [f"{pid}/{index}.png" for pid in "abc" for index in range(2)])
    run_cli(
        "test", "--weights", run_directory / "model.pth", "-t", "custom", "data.save_dir", "out", "test.visrank", True
    )
    assert len(list(Path("out/visrank_custom").iterdir())) == 3
