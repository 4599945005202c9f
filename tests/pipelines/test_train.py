"""The training pipeline, through `haa train` and `haa_plugin.train`."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.checkpoint import pretrained
from haa_plugin.config import loader, resolver
from haa_plugin.config.schema import Settings
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.models.serialization import ModelFile
from helpers import are_state_dicts_equal, build_train_command, read_metrics, read_state_dict

ONE_EPOCH = ("train.max_epoch", 1)


def test_train_writes_run_files(run_directory):
    names = {path.name for path in run_directory.iterdir()}
    assert {"model.pth", "last.pth", "config.yaml", "log.txt", "metrics.json"} <= names
    assert list(run_directory.glob("events.out.tfevents*"))
    assert yaml.safe_load((run_directory / "config.yaml").read_text())["train"]["max_epoch"] == 3
    assert {"mAP", "rank1", "mINP", "global_mAP", "head_shoulder_mAP"} <= read_metrics(run_directory)[
        "drawn_people"
    ].keys()


@pytest.mark.parametrize("text", ["epoch 2/3 (separate)", "epoch 3/3 (joint)", "clothing", "fast loader"])
def test_train_logs_stages_and_loader(text, run_directory):
    assert text in (run_directory / "log.txt").read_text()


def test_train_leaves_localizer_frozen(run_directory, build_tiny_model):
    trained = haa_plugin.load_model(run_directory / "model.pth")
    assert are_state_dicts_equal(trained.localizer.state_dict(), build_tiny_model().localizer.state_dict())


def test_train_function_matches_command(run_directory, dataset_root):
    metrics = haa_plugin.train(
        model={"name": "haa_resnet18", "pretrained": False}, sources=["drawn_people"], root=dataset_root,
        save_dir=Path("out"), backbone="test_resnet", dim=32, stripe_dim=16, height=96, width=32, batch_size=16,
        max_epoch=3, transforms=["random_flip", "random_crop", "color_jitter", "random_erase"],
    )  # fmt: skip
    assert metrics == read_metrics("out")
    if not torch.cuda.is_available():
        assert are_state_dicts_equal(read_state_dict("out/model.pth"), read_state_dict(run_directory / "model.pth"))


def test_train_function_rejects_unknown_keyword():
    with pytest.raises(HAAError, match=r"unknown setting 'epochs'.*max_epoch"):
        haa_plugin.train(epochs=3)


def test_train_finetunes_default_model_with_one_resolution(run_cli):
    generate_synthetic_dataset(Path("people"), train=4, test=2, cameras=2, shots=2)
    with (
        mock.patch.object(resolver, "resolve_config", wraps=resolver.resolve_config) as resolve_spy,
        mock.patch.object(Settings, "model_validate", wraps=Settings.model_validate) as validate_spy,
        mock.patch.object(Settings, "__init__", side_effect=AssertionError),
    ):
        output = run_cli("train", "-s", "people", *ONE_EPOCH)
    assert (resolve_spy.call_count, validate_spy.call_count) == (1, 1)
    (directory,) = Path("log").iterdir()
    metrics = read_metrics(directory)["people"]
    values = loader.read_config(directory / "config.yaml").values
    assert "before training" in output
    assert metrics["mAP"] >= metrics["before_mAP"]
    assert (values["model.load_weights"], values["train.batch_size"]) == (pretrained.LATEST_VERSIONS["haa_small"], 8)
    assert "Resuming" in run_cli("train", "--config-file", directory / "config.yaml")


def test_train_takes_name_options_and_size_from_weights(run_directory, dataset_root, run_cli):
    overrides = ("model.load_weights", run_directory / "model.pth", "train.batch_size", 16, "train.lr", 1e-9)
    run_cli("train", "--root", dataset_root, "-s", "market1501", *overrides, *ONE_EPOCH)
    initial = haa_plugin.load_model(run_directory / "model.pth")
    trained = haa_plugin.load_model("log/haa_resnet18-market1501/model.pth")
    assert trained.description.to_metadata() == initial.description.to_metadata() | {"num_classes": 6}
    torch.testing.assert_close(trained.stream.backbone.net.conv1[0].weight, initial.stream.backbone.net.conv1[0].weight)


def build_pmn_command(dataset_root, *extra):
    return (
        "train", "--root", dataset_root, "-s", "market1501", "model.name", "pmn_pcb", "data.save_dir", "out",
        "train.batch_size", 16, "train.lr", 1e-9, "haa.dim", 8, "haa.hallucinate", False, *ONE_EPOCH, *extra,
    )  # fmt: skip


def test_train_initializes_other_architecture_from_backbone(run_directory, dataset_root, run_cli):
    path = run_directory / "model.pth"
    output = run_cli(*build_pmn_command(dataset_root, "haa.backbone", "test_resnet", "model.load_weights", path))
    assert "takes the backbone of haa_resnet18" in output
    expected = dict(haa_plugin.load_model(path).stream.backbone.named_parameters())
    model = haa_plugin.load_model("out/model.pth")
    for stream in (model.stream, model.completed_stream):
        torch.testing.assert_close(dict(stream.backbone.named_parameters()), expected)
    assert (
        set() < set(ModelFile.read(path).trained_on.tolist()) < set(ModelFile.read("out/model.pth").trained_on.tolist())
    )


@pytest.mark.parametrize(("backbone", "key"), [("resnet10t", "model.load_weights"), ("test_resnet", "model.resume")])
def test_train_rejects_weights_of_other_architecture(backbone, key, run_directory, dataset_root, run_cli):
    command = build_pmn_command(dataset_root, "haa.backbone", backbone, key, run_directory / "last.pth")
    assert "do not belong to pmn_pcb" in run_cli(*command, fails=True)


@pytest.mark.parametrize(("name", "loss"), [("osnet_x0_25", "triplet"), ("pcb_p4", "softmax")])
def test_train_accepts_torchreid_model(name, loss, dataset_root, run_cli, images):
    overrides = ("data.height", 64, "data.width", 32, "train.batch_size", 32, "loss.name", loss, *ONE_EPOCH)
    run_cli(
        "train", "--root", dataset_root, "-s", "drawn_people", "model.name", name, "model.pretrained", False, *overrides
    )
    extractor = haa_plugin.Extractor(f"log/{name}-drawn_people/model.pth")
    assert extractor.input_size == (64, 32)
    assert extractor(images).isfinite().all()


def test_train_runs_both_pmn_stages(dataset_root, run_cli):
    output = run_cli(
        "train", "--root", dataset_root, "-s", "cropmarket1501_s50_o25", "data.save_dir", "out",
        "model.name", "pmn_pcb", "model.pretrained", False, "haa.backbone", "test_resnet", "haa.dim", 8,
        "data.height", 96, "data.width", 32, "train.batch_size", 24, "train.max_epoch", 2,
    )  # fmt: skip
    assert "1/2 (separate)" in output
    assert "2/2 (joint)" in output
    learning_rates = [group["lr"] for group in torch.load("out/last.pth")["optimizer"]["param_groups"]]
    assert learning_rates == pytest.approx([0.01 * 0.0005, 0.1 * 0.0005])
    assert {"mAP", "aligned_mAP", "completed_mAP"} <= read_metrics("out")["cropmarket1501_s50_o25"].keys()


def test_train_does_not_brighten_partial_views(dataset_root, run_cli):
    run_cli(*build_train_command(dataset_root, "out", "data.sources", "cropmarket1501_s50_o00", *ONE_EPOCH))
    assert not haa_plugin.load_model("out/model.pth").description.options.brighten


def remove_files(pattern):
    return lambda root: [shutil.rmtree(path) if path.is_dir() else path.unlink() for path in root.glob(pattern)]


def truncate_files(pattern):
    return lambda root: [path.write_bytes(path.read_bytes()[:900]) for path in root.glob(pattern)]


MARKET = ["data.sources", "market1501"]


@pytest.mark.parametrize(
    ("corrupt", "extra", "message"),
    [
        (remove_files("market1501"), MARKET, "market1501/Market-1501-v15.09.15/query/0002_c1s1"),
        (None, ["data.sources", "dukemtmcreid"], "dukemtmc-reid: no such directory"),
        (None, ["data.targets", "black_reid"], "black_reid/gallery/b_0012_c1"),
        (None, ["data.targets", "market1501_black"], "market_attribute.mat: no such file"),
        (remove_files("drawn_people/query/*"), [], "the query split is empty"),
        (remove_files("market1501/*/query/*"), MARKET, "the query split is empty"),
        (truncate_files("market1501/*/*train/0002_c1_1.jpg"), MARKET, "0002_c1_1.jpg: corrupt, truncated"),
        (truncate_files("drawn_people/gallery/0010_c1_1.png"), [], "0010_c1_1.png: corrupt, truncated"),
        (remove_files("drawn_people/*/*_c2_*"), [], "one camera only"),
        (None, ["train.batch_size", 64], "too few identities for the batch: 8"),
        (None, ["train.batch_size", 64, "sampler.train_sampler", "RandomSampler"], "cannot fill a batch of 64"),
        (None, ["haa.backbone", "test_convnext", "data.width", 8], "96x8"),
        (None, ["train.start_epoch", 3], "nothing to train"),
        (None, ["train.lrr", 1], "'train.lrr'; the nearest are train.lr"),
        (None, ["train.max_epoch", "many"], "train.max_epoch must be an integer"),
        (None, ["model.name", "haa_resnet19"], "unknown model 'haa_resnet19'"),
        (None, ["data.sources", "drawn_peple"], "unknown dataset 'drawn_peple'"),
        (None, ["data.transforms", "random_flop"], "'random_erase', got 'random_flop'"),
        (None, ["data.combineall", True], "trains on the test identities"),
        (None, ["haa.lookalikes", 1, "loss.triplet.weight_x", 0], "needs the identity loss"),
        (None, ["model.load_weights", "absent.pth"], "absent.pth: no such weights file"),
        (None, ["model.load_weights", pretrained.get_bundled_path("joints")], "not a re-identification model"),
        (
            None,
            ["model.pretrained", True, "haa.backbone", "resnet10t.no_such_tag"],
            "cannot get the pretrained weights",
        ),
    ],
)
def test_train_rejects_invalid_input_before_first_step(corrupt, extra, message, request, run_cli):
    root = request.getfixturevalue("writable_dataset_root" if corrupt else "dataset_root")
    if corrupt:
        corrupt(root)
    output = run_cli(*build_train_command(root, "out", *extra), fails=True)
    assert message in output
    assert "epoch 1" not in output
    assert not Path("out").exists()


def test_train_rejects_open_layers_without_gradient(dataset_root, run_cli):
    command = build_train_command(dataset_root, "out", "train.fixbase_epoch", 1, "loss.triplet.weight_x", 0)
    assert "no loss depends on a trainable layer" in run_cli(*command, fails=True)


def test_holdout_never_reads_test_split(writable_dataset_root, run_cli):
    truncate_files("drawn_people/[qg]*/*")(writable_dataset_root)
    run_cli(*build_train_command(writable_dataset_root, "out", "haa.holdout", 3, *ONE_EPOCH))
    assert list(read_metrics("out")) == ["drawn_people_holdout"]
    assert torch.load("out/model.pth")["num_classes"] == 5


def test_train_rejects_int8(dataset_root, run_cli):
    assert "int8" in run_cli(*build_train_command(dataset_root, "out", "haa.precision", "int8"), fails=True)
    assert not Path("out").exists()
