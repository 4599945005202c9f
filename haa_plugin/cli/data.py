"""Check a dataset, label its clothing, or write its images out."""

import argparse
import os
import shutil
from collections import Counter
from pathlib import Path

from haa_plugin.cli import common, keys
from haa_plugin.config import resolver
from haa_plugin.config.loader import ConfigFile
from haa_plugin.datasets import clothing, registry, validation
from haa_plugin.datasets.samples import Splits, group_by_identity
from haa_plugin.errors import HAAError
from haa_plugin.io.box_columns import CROP_COLUMNS
from haa_plugin.io.csv import write_table
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.pipelines.data import read_dataset
from haa_plugin.utils.console import print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions of ``haa data`` to ``parser``."""
    subparsers = parser.add_subparsers(required=True, metavar="ACTION")
    for name, action in {"check": _check_dataset, "label": _label_clothing, "write": _write_dataset}.items():
        subparser = subparsers.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.add_argument("dataset", help="a registered name, a directory or a CSV file")
        keys.add_dataset_flags(subparser)
        if name != "check":
            subparser.add_argument("--out", type=Path, required=True, metavar="CSV" if name == "label" else "DIR")
        subparser.set_defaults(action=action)


def run_command(args: argparse.Namespace) -> int | None:
    """Run the selected action, and return its exit status."""
    return args.action(args)


def _read_splits(args: argparse.Namespace) -> Splits:
    return read_dataset(
        args.dataset,
        resolver.resolve_config(ConfigFile({}), keys.get_flag_overrides(args) | {"data.sources": [args.dataset]}),
    )


def _check_dataset(args: argparse.Namespace) -> int:
    """Print the counts and every problem."""
    try:
        splits = _read_splits(args)
    except HAAError as error:
        print_message(str(error))
        return 1
    for note in splits.notes:
        print_message(f"{args.dataset}: {note}")
    print_message(f"{'':8}{'images':>8}{'identities':>12}{'cameras':>9}")
    for name, samples in splits.to_dict().items():
        print_message(
            f"{name:8}{len(samples):8}{len(group_by_identity(samples)):12}"
            f"{len({sample.camera for sample in samples}):9}"
        )
    if unmatched_count := validation.count_unmatched_queries(splits):
        print_message(f"{unmatched_count} queries have no match from another camera and will not be scored")
    _, validation_errors = validation.find_dataset_errors(splits.train, {args.dataset: splits})
    errors = splits.errors + validation_errors
    if not splits.train and not splits.test_only:
        errors.append(f"{args.dataset}: the train split is empty")
    summary = {0: "No problems", 1: "1 problem"}.get(len(errors), f"{len(errors)} problems")
    print_message("\n".join([*errors, f"{summary} found"]))
    return int(bool(errors))


def _label_clothing(args: argparse.Namespace) -> None:
    """Write clothing labels as a CSV file to correct and pass as haa.clothing_csv."""
    if args.out.exists():
        raise HAAError(f"{args.out}: already exists, and may contain your corrections; choose another file")
    splits = registry.validate_splits(args.dataset, _read_splits(args))
    rows: list[tuple[Path, str, str]] = []
    agreement_lines = []
    positive_count = 0
    color = "black"
    for split, samples in {"training": splits.train, "test": splits.test_samples}.items():
        if not samples:
            continue
        labels = clothing.label_clothing(samples)
        color = labels.color
        positive_count += sum(labels.in_black)
        positive, negative = ("black", "other") if color == "black" else ("yes", "no")
        for sample, in_black, origin in zip(samples, labels.in_black, labels.origins, strict=True):
            rows.append((Path(sample.path), positive if in_black else negative, origin))
        agreement_lines += _describe_agreement(split, samples, labels)
    write_table(args.out, ("path", "clothing", "origin"), rows)
    origin_counts = dict(Counter(origin for _, _, origin in rows))
    print_message(f"Wrote {args.out}: {positive_count} of {len(rows)} images in {color} {origin_counts}")
    for line in agreement_lines:
        print_message(line)


def _describe_agreement(split: str, samples: list[ImageRecord], labels: clothing.ClothingLabels) -> list[str]:
    """Compare the torso labels with the ground truth, per identity, where there is one."""
    ground_truth = {
        sample: in_black
        for sample, in_black, origin in zip(samples, labels.in_black, labels.origins, strict=True)
        if origin != clothing.TORSO_ORIGIN
    }
    if not ground_truth or labels.color != "black":
        return []
    predictions = clothing.predict_torso_labels(list(ground_truth))
    pair_by_pid = {sample.pid: (in_black, predictions[sample.path]) for sample, in_black in ground_truth.items()}
    confusion = Counter(pair_by_pid.values())
    true_positives = confusion[True, True]
    correct_count = true_positives + confusion[False, False]
    return [
        f"Torso labels agree with the ground truth for {correct_count} of {confusion.total()} {split} identities "
        f"({correct_count / confusion.total():.1%}); "
        f"they find {true_positives} of the {true_positives + confusion[True, False]} in black"
    ]


def _write_dataset(args: argparse.Namespace) -> None:
    """Copy a dataset's images, such as a crop protocol's, to a directory with a dataset.csv and ground-truth boxes."""
    common.require_empty_directory(args.out)
    splits = registry.validate_splits(args.dataset, _read_splits(args))
    rows = []
    for split, samples in splits.to_dict().items():
        source_directory = os.path.commonpath([os.path.dirname(sample.path) for sample in samples]) if samples else ""
        for sample in samples:
            relative_path = Path(split, os.path.relpath(sample.path, source_directory))
            (args.out / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, args.out / relative_path)
            pid = sample.pid if splits.shared_ids or split != "train" else f"train {sample.pid}"
            rows.append([relative_path, pid, sample.camera, split, sample.clothing, sample.track, *(sample.crop or ())])
    columns = ["path", "person", "camera", "split", "clothing", "track", *CROP_COLUMNS]
    write_table(args.out / "dataset.csv", columns[: max(map(len, rows), default=0)], rows)
    print_message(f"Wrote {len(rows)} images and dataset.csv in {args.out}")
