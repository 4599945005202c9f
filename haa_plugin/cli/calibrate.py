"""Calibrate the decision thresholds on labeled identities from your own cameras."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from haa_plugin.cli import common, gallery_options, keys
from haa_plugin.pipelines.calibrate import run_calibration
from haa_plugin.utils.console import print_message
from haa_plugin.verification.calibration import Calibration
from haa_plugin.verification.estimation import MIN_DECISION_IDENTITIES

TABLE_RATES = (0.1, 0.01, 0.001, 0.0001)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `haa calibrate` to `parser`."""
    parser.add_argument("dataset", metavar="DATASET", help="a directory, a CSV file or a name, as for `haa train`")
    keys.add_dataset_flags(parser)
    parser.add_argument(
        "--out", type=common.make_output_path_type(".json"), metavar="FILE.json", help="for --calibration"
    )
    parser.add_argument("--gallery", type=Path, metavar="FILE", help="store it in this gallery, for its searches")
    common.add_false_match_rate(parser)
    common.add_model(parser, "the gallery's, or else haa_small")
    common.add_backend(parser)


def run_command(args: argparse.Namespace) -> None:
    """Print the thresholds, and store the calibration in `--gallery` and `--out`."""
    with gallery_options.open_gallery(args) if args.gallery else nullcontext() as gallery:
        extractor = common.create_extractor(args, progress=True) if gallery is None else gallery.extractor
        calibration = run_calibration(args.dataset, keys.get_flag_overrides(args), extractor)
        print_message(_format_table(calibration, args.false_match_rate, "Images"))
        if calibration.tracklets:
            print_message(_format_table(calibration.tracklets, args.false_match_rate, "Tracklets"))
        if gallery is not None:
            gallery.calibrate(calibration)
            print_message(f"Searches of {args.gallery} now use it")
    if args.out:
        calibration.save(args.out)
        print_message(f"Wrote {args.out}")


def _format_table(calibration: Calibration, requested_rate: float, unit: str) -> str:
    title = f"{unit} of {calibration.people} people"
    if not calibration.has_enough_identities:
        return f"{title}: fewer than {MIN_DECISION_IDENTITIES}, so this calibration leaves every match undecided"
    lines = [title, "  false matches  threshold  cosine  true matches  rate over all impostors, 90 % confidence"]
    measured_rates = [rate for rate in TABLE_RATES if rate >= calibration.lowest_rate]
    for rate in sorted({requested_rate, *measured_rates}, reverse=True):
        lower, upper = calibration.interval(rate)
        interval = f"{100 * lower:.2g} to {100 * upper:.2g} %" if lower else f"under {100 * upper:.2g} % (extrapolated)"
        thresholds = f"{calibration.threshold(rate):9.4f}  {calibration.threshold(rate, metric='cosine'):6.4f}"
        lines.append(
            f"  {100 * rate:11g} %  {thresholds}  {100 * calibration.true_accept_rate(rate):10.1f} %  {interval}"
        )
    if calibration.reject_threshold:
        lines.append(f"  At most 10 % of genuine pairs are beyond {calibration.reject_threshold:.4f}")
    return "\n".join(lines)
