import shutil
from pathlib import Path

from haa_plugin.io.discovery import list_images
from helpers import build_train_command, read_metrics, write_random_images


def write_dataset(directory, pattern, pids=range(1, 9)):
    write_random_images(
        directory, [pattern.format(p=pid, c=camera, k=shot) for pid in pids for camera in (1, 2) for shot in range(2)]
    )


def test_data_write_creates_trainable_csv(dataset_root, run_cli):
    run_cli("data", "write", "drawn_people", "--root", dataset_root, "--out", "data")
    output = run_cli(*build_train_command(".", "out", "data.sources", "data/dataset.csv", "train.max_epoch", 1))
    assert "24 of 48 images in black (dataset: 48)" in output


def test_data_write_exports_crop_protocol(dataset_root, run_cli):
    run_cli("data", "write", "cropmarket1501_s25_o50", "--root", dataset_root, "--out", "data")
    assert len(list_images("data")) == 72
    assert "No problems" in run_cli("data", "check", "data/dataset.csv")


def test_data_check_lists_every_problem(run_cli):
    write_random_images(".", [f"{index}.png" for index in range(6)])
    shutil.copy("0.png", "copy.png")
    Path("5.png").write_text("not an image")
    rows = ["0.png,a,1,train", "1.png,b,1,train", "2.png,b,1,query", "copy.png,b,2,gallery", "5.png,c,2,gallery"]
    rows += ["missing.png,c,2,gallery", "3.png,,1,train", "4.png,d,1,tarin"]
    Path("data.csv").write_text("\n".join(["path,person,camera,split", *rows]))
    output = run_cli("data", "check", "data.csv", fails=True)
    causes = ["'b' is in both", "copy.png: this test image is identical", "5.png: not an image", "missing.png: cannot"]
    for cause in [*causes, "line 8: person is empty", "line 9: split must be", "6 problems found"]:
        assert cause in output


def test_commands_require_layout_for_ambiguous_tree(run_cli):
    write_dataset("data", "cam{c}/person{p}/{k}.png")
    for command in (["data", "check", "data"], build_train_command(".", "out", "-s", "data")):
        assert "--layout '{camera}/{person}/*'" in run_cli(*command, fails=True)
    assert "No problems" in run_cli("data", "check", "data", "--layout", "{camera}/{person}/*")


def test_train_rejects_dataset_with_problems(run_cli):
    write_dataset("data", "cam{c}/track{p}/{k}.png")
    command = build_train_command(".", "out", "-s", "data", "--layout", "{camera}/{track}/*")
    assert "a track is not an identity" in run_cli(*command, fails=True)


def test_layout_is_stored_with_run(run_cli):
    write_dataset("data", "{c}/train/p{p}/{k}.png")
    write_dataset("data", "{c}/test/p{p}/{k}.png", pids=(9, 10))
    layout = "{camera}/{split}/{person}/*"
    note = f"data: read by the layout {layout}: 40 images, 10 identities (p1, p10, p2...), 2 cameras"
    assert note in run_cli(*build_train_command(".", "out", "train.max_epoch", 1, "-s", "data", "--layout", layout))
    assert note in run_cli("test", "--config-file", "out/config.yaml")
    assert note in run_cli("report", "out")
    assert read_metrics("out/test-1") == read_metrics("out")


def test_commands_escape_control_characters_in_paths(run_cli):
    directory = "donn\udce9es\x1b[2J"
    write_dataset(directory, "{p}_c{c}_{k}.png")
    output = run_cli(*build_train_command(".", "", "train.max_epoch", 1, "-s", directory))
    output += run_cli("test", "--config-file", next(Path("log").glob("*/config.yaml")))
    Path(directory, "1_c1_\x1b[31m.png").write_text("corrupt")
    output += run_cli("data", "check", directory, fails=True)
    assert "\x1b" not in output
    assert r"1_c1_\x1b[31m.png: not an image" in output
