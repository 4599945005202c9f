"""Measure unsupervised domain adaptation: ``python benchmarks/adaptation.py WEIGHTS DATASET [OPTION...]``.

It adapts on the training images without their labels, and evaluates on the test identities. With ``--tracks``, the
images of one identity and camera form a tracklet. With ``--labelled`` it fine-tunes on the labels instead. A test-only
dataset provides every second identity for adaptation.
"""

import argparse
import tempfile
from pathlib import Path

from timing import measure_seconds

import haa_plugin
from haa_plugin.config.resolver import get_default_root
from haa_plugin.datasets.registry import read_splits
from haa_plugin.datasets.samples import Splits, group_by_identity
from haa_plugin.datasets.splitting import split_validation_identities
from haa_plugin.evaluation import scoring
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.io.csv import write_table
from haa_plugin.pipelines.adapt import DEFAULT_EPOCHS


def split_test_identities(splits: Splits) -> Splits:
    train_pids = set(list(group_by_identity(splits.test_samples))[::2])
    query, gallery = (
        [sample for sample in part if sample.pid not in train_pids] for part in (splits.query, splits.gallery)
    )
    return Splits([sample for sample in splits.test_samples if sample.pid in train_pids], query, gallery)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("dataset")
    parser.add_argument("--holdout", type=int, help="evaluate on this many training identities, to select settings")
    parser.add_argument("--tracks", action="store_true")
    parser.add_argument("--epochs", type=int, default=DEFAULT_EPOCHS)
    parser.add_argument("--labelled", action="store_true")
    parser.add_argument("--people", dest="identity_count", type=int, help="use only this many training identities")
    args = parser.parse_args()
    splits = read_splits(args.dataset, get_default_root())
    splits = split_test_identities(splits) if splits.test_only else splits
    splits = split_validation_identities(splits, args.holdout) if args.holdout else splits
    train_samples = [
        sample
        for samples in list(group_by_identity(splits.train).values())[: args.identity_count]
        for sample in samples
    ]

    def print_metrics(label: str, weights: str | Path, seconds: float = 0) -> None:
        extractor = haa_plugin.Extractor(weights, backend="torch")
        scores = scoring.score_datasets(
            FeatureCache.from_extractor(extractor), {"": splits}, scoring.EvaluationConfig(), extractor.device, len
        )
        cell = " / ".join(f"{100 * scores[''][key]:.1f}" for key in ("mAP", "rank1"))
        print(f"| {label} | {cell} | {seconds / 60:.1f} minutes |", flush=True)

    print_metrics("Before", args.weights)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        table = directory / "crops.csv"
        if args.labelled:
            write_table(table, ["path", "person", "camera"], [sample[:3] for sample in train_samples])
            seconds = measure_seconds(
                lambda: haa_plugin.train(sources=[table], load_weights=args.weights, save_dir=directory / "run")
            )
            print_metrics("Fine-tuned", directory / "run/model.pth", seconds)
            return
        rows = [(sample.path, sample.camera, sample.pid if args.tracks else "") for sample in train_samples]
        write_table(table, ["path", "camera", "track"], rows)
        for epochs in sorted({0, args.epochs}):
            output_path = directory / f"{epochs}.pth"
            seconds = measure_seconds(
                lambda output_path=output_path, epochs=epochs: haa_plugin.adapt(
                    table, output_path, weights=args.weights, epochs=epochs
                )
            )
            print_metrics(f"{epochs} epochs" if epochs else "Training-free", output_path, seconds)


if __name__ == "__main__":
    main()
