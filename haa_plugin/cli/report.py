"""Write an HTML report of a model's evaluation, or a table that compares runs."""

import argparse
from pathlib import Path

from haa_plugin.cli import common, keys
from haa_plugin.errors import HAAError
from haa_plugin.pipelines.report import run_report
from haa_plugin.utils.console import print_message
from haa_plugin.visualization import comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``haa report`` to ``parser``."""
    parser.add_argument(
        "directories", nargs="*", type=Path, metavar="RUN", help="a run directory, or several to compare their metrics"
    )
    parser.add_argument("-t", "--targets", nargs="+", metavar="DATASET", help="names, directories or CSV files")
    keys.add_dataset_flags(parser)
    parser.add_argument(
        "--out",
        type=common.make_output_path_type(*comparison.WRITERS),
        metavar="FILE",
        help=".html, or for a table .md, .csv or .tex (default: report.html in RUN; a table is printed)",
    )
    common.add_model(parser, "the run's, or else haa_small")
    common.add_device(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run ``haa report`` with the parsed ``args``."""
    directory = args.directories[0] if args.directories else None
    has_table_extension = args.out and args.out.suffix.lower() != ".html"
    if has_table_extension or len(args.directories) > 1 or (directory and (directory / "seeds.json").exists()):
        _compare_runs(args)
        return
    output_path = args.out or Path(directory or ".", "report.html")
    run_report(
        output_path, directory, keys.get_flag_overrides(args), weights=args.weights, name=args.name, device=args.device
    )
    print_message(f"Wrote {output_path}")


def _compare_runs(args: argparse.Namespace) -> None:
    for flag in ("root", "layout", "weights", "name", "device"):
        if getattr(args, flag):
            raise HAAError(f"--{flag} has no effect: a table shows the metrics that the runs recorded")
    table = comparison.compare_runs(args.directories, args.targets)
    print_message(comparison.format_markdown(table))
    if args.out:
        comparison.WRITERS[args.out.suffix.lower()](args.out, table)
        print_message(f"Wrote {args.out}")
