"""Export a model to ONNX, with its localizer or preprocessor inside and a dynamic batch size."""

import argparse

from haa_plugin.cli import common
from haa_plugin.inference.conversion import VERIFIED_BATCH_SIZES
from haa_plugin.inference.export import EXPORT_PRECISIONS, export_onnx
from haa_plugin.utils.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa export`` to ``parser``."""
    common.add_model(parser)
    parser.add_argument("--out", type=common.make_output_path_type(".onnx"), required=True, metavar="FILE.onnx")
    parser.add_argument("--uint8", action="store_true", help="take RGB pixels of any size: resize and normalize inside")
    parser.add_argument("--precision", choices=EXPORT_PRECISIONS, default="fp32", help="int8 quantizes the backbones")


def run_command(args: argparse.Namespace) -> None:
    """Export the model and print the result of the verification."""
    cosine = export_onnx(args.weights, args.out, name=args.name, uint8=args.uint8, precision=args.precision)
    print_message(
        f"Wrote {args.out}. ONNX Runtime agrees with torch at batch sizes {VERIFIED_BATCH_SIZES}: cosine {cosine:.6f}"
    )
