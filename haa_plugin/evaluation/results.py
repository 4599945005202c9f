"""Writes evaluation results to a directory, without overwriting earlier ones."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch

from haa_plugin import distributed
from haa_plugin.datasets.samples import Splits
from haa_plugin.evaluation.scoring import (
    EvaluationConfig,
    FeatureFunction,
    Metrics,
    find_top_matches,
    pool_by_tracklet,
    score_datasets,
)
from haa_plugin.io.files import DirectoryLockedError, lock_directory, write_json
from haa_plugin.io.image import read_image, write_image
from haa_plugin.utils import console
from haa_plugin.visualization import drawing

_RESULT_FILES = ("metrics.json", "tested.json", "last.pth")


def _has_results(directory: Path) -> bool:
    return any((directory / name).exists() for name in _RESULT_FILES) or any(directory.glob("visrank_*"))


@contextmanager
def _lock_unused_directory(directory: Path) -> Iterator[Path]:
    """Lock ``directory``, or else its first ``test-N`` subdirectory that holds no results and is not locked."""
    subdirectories = (directory / f"test-{number}" for number in itertools.count(1))
    for candidate in itertools.chain([directory], subdirectories):
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_directory(candidate))
            except DirectoryLockedError:
                continue
            if not _has_results(candidate):
                yield candidate
                return


def evaluate_and_save(
    output_directory: Path,
    features: FeatureFunction,
    datasets: Mapping[str, Splits],
    config: EvaluationConfig,
    device: torch.device,
    *,
    metadata: Mapping[str, object],
    visrank_topk: int = 0,
) -> Metrics:
    """Evaluate on ``datasets``, and write ``metrics.json``, ``tested.json`` and ``log.txt`` on rank 0.

    Args:
        output_directory: Receives the files. If it holds results or is locked, a ``test-N`` subdirectory does.
        features: Maps paths to features by branch name.
        datasets: The datasets by name.
        config: The evaluation config, which is stored in ``tested.json``.
        device: The device that ranks.
        metadata: Identifies the model in ``tested.json``.
        visrank_topk: If not 0, the number of matches in an image that is written for each query.

    Returns:
        The metrics by dataset name.
    """
    if distributed.get_rank():
        return score_datasets(features, datasets, config, device, lambda _: None)
    with _lock_unused_directory(output_directory.expanduser()) as directory:
        log = partial(console.log_message, directory / "log.txt")
        metrics = score_datasets(features, datasets, config, device, log)
        if visrank_topk:
            save_ranking_images(directory, features, datasets, config, visrank_topk)
        write_json(directory / "tested.json", {**metadata, "protocol": config.model_dump()})
        write_json(directory / "metrics.json", metrics)
        log(f"Wrote {directory / 'metrics.json'}")
    return metrics


def save_ranking_images(
    output_directory: Path,
    features: FeatureFunction,
    datasets: Mapping[str, Splits],
    config: EvaluationConfig,
    top_k: int,
) -> None:
    """Write torchreid's ``visrank_<dataset>/``: one image per query, with its ``top_k`` nearest gallery images.

    Files are named after the queries, with the query index as a prefix if any two names collide.
    """
    for name, image_splits in datasets.items():
        ranked_features, splits = pool_by_tracklet(features, image_splits, config)
        stems = [Path(query.path).stem for query in splits.query]
        if len({stem.casefold() for stem in stems}) < len(stems):
            stems = [f"{index:05d}_{stem}" for index, stem in enumerate(stems)]
        rankings = find_top_matches(ranked_features, splits.query, splits.galleries[0], config, top_k)
        for query, stem, matches in zip(splits.query, stems, rankings, strict=True):
            panels = [(read_image(match.path), match.pid == query.pid) for match in matches]
            image = drawing.draw_ranking(read_image(query.path), panels)
            write_image(output_directory / f"visrank_{name}" / f"{stem}.jpg", image)
