"""Every ``python`` and ``bash`` block in the manual runs, in order. New models get a tiny backbone and one epoch.

Blocks marked ``console`` need a download, a GPU or a clone of torchreid.
"""

import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
import torch
import torchreid

import haa_plugin
from haa_plugin.cli import COMMANDS
from haa_plugin.config import resolver
from haa_plugin.config.schema import OPTION_KEYS
from haa_plugin.datasets.synthetic.dataset import generate_synthetic_dataset
from haa_plugin.datasets.synthetic.video import write_synthetic_video
from haa_plugin.io.discovery import list_images
from haa_plugin.models import backbones
from haa_plugin.torchreid_compat import api

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
SMALL_RUN_OVERRIDES = {"train.max_epoch": 1, "data.height": 96, "data.width": 32, "train.batch_size": 16}


def find_examples(page):
    return re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class TruncatedBlocks(torch.nn.Sequential):
    """Holds all of a transformer's weights, and runs only its first two blocks."""

    def forward(self, tokens):
        return self[1](self[0](tokens))


@pytest.fixture
def example_files(run_directory, monkeypatch):
    """Creates the files that the manual assumes, and patches models and runs to be small."""
    generate_synthetic_dataset(Path("drawn"), seed=2, train=14, test=12, cameras=2, shots=2)
    market = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    for path in list_images("drawn"):
        name = path.stem.removeprefix("b_")
        part = path.parent.name
        for target in (
            f"reid-data/market1501/Market-1501-v15.09.15/{market[part]}/{name}.jpg",
            f"people/{name[:4]}/{name}.jpg",
            f"footage/cam{name[6]}/{name[:4]}/{name[8]}.jpg",
        ):
            haa_plugin.io.image.write_image(Path(target), haa_plugin.io.image.read_image(path))
    for camera in (1, 2):
        write_synthetic_video(
            Path(f"cam{camera}.mp4"), range(2), camera=camera, frame_size=(192, 256), duration_seconds=1
        )
    shutil.copytree("drawn/query", "crops")
    shutil.copy("drawn/annotations.csv", "drawn/boxes.csv")
    shutil.copy("people/0001/0001_c1_0.jpg", "query.jpg")
    shutil.copytree(run_directory, "run")

    build, resolve = backbones.build_timm_model, resolver.resolve_config
    monkeypatch.delenv("HAA_DATA", raising=False)

    def build_small_backbone(name, pretrained, **_):
        if "dinov2" in name and not pretrained:  # for the trained model's weights
            net = build(name, pretrained=False)
            net.blocks = TruncatedBlocks(*net.blocks)
            return net
        return build("test_vit" if "vit" in name else "test_resnet", pretrained=False)

    monkeypatch.setattr(backbones, "build_timm_model", build_small_backbone)
    monkeypatch.setattr(
        resolver,
        "resolve_config",
        lambda config, overrides, *a, **k: resolve(config, overrides | SMALL_RUN_OVERRIDES, *a, **k),
    )
    for engine in (torchreid.engine.Engine, haa_plugin.HAAEngine):
        monkeypatch.setattr(engine, "run", lambda *a, run=engine.run, **k: run(*a, **k | {"max_epoch": 1}))
    tables = (api.MODELS, api.DATASETS, haa_plugin.models.registry.VARIANTS, haa_plugin.datasets.registry.READERS)
    with ExitStack() as stack:  # so that the examples' registrations are undone
        for table in tables:
            stack.enter_context(mock.patch.dict(table))
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name)
def test_manual_examples_run(page, example_files, run_cli):
    namespace = {}
    for language, code in find_examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "haa"
            assert run_cli(*arguments)


def test_manual_links_resolve():
    for page in [*PAGES, *REPOSITORY_ROOT.glob("projects/*/README.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


def test_reference_lists_every_command_and_option():
    reference = (REPOSITORY_ROOT / "docs/reference.md").read_text()
    assert all(f"`haa {command}" in reference for command in COMMANDS)
    assert all(f"`{key.removeprefix('haa.')}`" in reference for key in OPTION_KEYS)
