"""List the models with their sizes and costs, the datasets and the recipes."""

import argparse
import textwrap

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from haa_plugin.checkpoint import pretrained
from haa_plugin.config import loader
from haa_plugin.datasets.registry import READERS
from haa_plugin.models.registry import VARIANTS, build_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "models", nargs="*", default=[], metavar="MODEL", help="list only these models, which may be torchreid's"
    )
    selection.add_argument("--settings", action="store_true", help="list every config key instead, with its default")


def run_command(args: argparse.Namespace) -> None:
    """Print the config keys, or the table of models and, if none is named, the datasets and recipes."""
    if args.settings:
        print(loader.format_defaults_yaml(), end="")
        return
    print(f"{'model':20}{'input':>9}{'feature':>9}{'parameters':>12}{'GFLOPs':>8}")
    for name in args.models or [name for name in VARIANTS if name not in pretrained.VERSIONS]:
        print(_format_model_row(name), flush=True)
    print("A multiply-add counts as one FLOP. Parameters include frozen modules but not the identity classifiers.")
    if not args.models:
        for title, names in {"Datasets": list(READERS), "Recipes": list(loader.list_recipes())}.items():
            print(f"\n{title}:\n{textwrap.fill(' '.join(names), 110, initial_indent='  ', subsequent_indent='  ')}")


def _format_model_row(name: str) -> str:
    model = build_model(name, pretrained=False).eval().requires_grad_(False)
    height, width = model.input_size
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        feature_dim = model(torch.zeros(1, 3, height, width)).shape[1]
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    gflops = counter.get_total_flops() / 2e9
    return f"{name:20}{f'{height}x{width}':>9}{feature_dim:9}{parameter_count / 1e6:11.1f}M{gflops:8.2f}"
