"""The evaluation report: a model's metrics per clothing group, its curves, and its best and worst queries."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from haa_plugin.datasets import clothing
from haa_plugin.datasets.samples import Splits, get_paths
from haa_plugin.evaluation import scoring
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.inference.backends.pytorch import TorchBackend
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import PathLike
from haa_plugin.models.haa import HAA
from haa_plugin.verification import dataset_calibration
from haa_plugin.verification.calibration import DEFAULT_FALSE_MATCH_RATE, find_model_calibration
from haa_plugin.verification.pairs import compute_pairs
from haa_plugin.visualization import html
from haa_plugin.visualization.charts import Chart, build_histogram_chart, build_line_chart
from haa_plugin.visualization.explanation import ImageExplanation, explain_image

QUERY_COUNT = 8
"""The number of best queries on the page, and of worst ones."""
MATCH_COUNT = 10
MAX_CMC_RANK = 20
MAX_WEIGHT_SAMPLES = 256
"""The maximum number of queries per group over which the head-shoulder weight is averaged."""


class QueryVisualization(NamedTuple):
    """One query on the page."""

    path: str
    ap: float
    first_match: int
    in_black: bool
    explanation: ImageExplanation
    matches: list[tuple[str, bool]]
    """Each match's path, and whether it has the query's identity."""


def write_report(
    path: PathLike,
    extractor: Extractor,
    datasets: Mapping[str, Splits],
    protocol: scoring.EvaluationConfig,
    *,
    history: Sequence[Mapping[str, float]] = (),
) -> None:
    """Evaluate a model and write one self-contained HTML file.

    Args:
        path: The output file.
        extractor: The model to evaluate.
        datasets: The datasets by name. Each gets a section.
        protocol: The evaluation settings.
        history: The mean of each loss, and the accuracy, for each training epoch.
    """
    features = FeatureCache.from_extractor(extractor)
    sections = [
        _build_section(name, extractor, *scoring.pool_by_tracklet(features, splits, protocol), protocol)
        for name, splits in datasets.items()
    ]
    html.write_page(
        path,
        "report",
        title=extractor.description.name or "Model",
        curves=_build_training_curves(history) if history else [],
        sections=sections,
        has_two_stages=isinstance(extractor.backend, TorchBackend) and extractor.backend.model.has_two_stages,
    )


def _build_training_curves(history: Sequence[Mapping[str, float]]) -> list[Chart]:
    losses = {name: [epoch[name] for epoch in history] for name in history[0] if name not in ("loss", "accuracy")}
    accuracy = {"first classifier": [100 * epoch["accuracy"] for epoch in history]}
    return [
        build_line_chart("Training losses", "epoch", losses),
        build_line_chart("Training accuracy (%)", "epoch", accuracy),
    ]


def _build_section(
    name: str,
    extractor: Extractor,
    features: scoring.FeatureFunction,
    splits: Splits,
    protocol: scoring.EvaluationConfig,
) -> dict[str, object]:
    paths = get_paths(splits.query)
    galleries = splits.galleries
    trials = [
        scoring.score_branches(features, splits.query, gallery, protocol, extractor.device) for gallery in galleries
    ]
    scores = trials[0]["feature"]
    labels = clothing.label_clothing(splits.query)
    in_black = np.array(labels.in_black)
    has_match = scores.first_match > 0
    masks = {"everyone": has_match, f"in {labels.color}": has_match & in_black, "the rest": has_match & ~in_black}
    groups = []
    cmc_curves = {}
    for label, mask in masks.items():
        if not mask.any():
            continue
        ranks = np.concatenate([trial["feature"].first_match[mask] for trial in trials])
        cmc_curves[label] = [100 * float((ranks <= rank).mean()) for rank in range(1, MAX_CMC_RANK + 1)]
        groups.append(
            {
                "label": label,
                "count": mask.sum(),
                "mAP": {branch: np.mean([trial[branch].ap[mask] for trial in trials]) for branch in trials[0]},
                "cmc": cmc_curves[label],
                "head_weight": _compute_mean_head_weight(extractor, [paths[index] for index in np.flatnonzero(mask)]),
            }
        )

    def visualize_queries(candidate_indices: Iterable[int]) -> Iterator[QueryVisualization]:
        """Yield at most one query per identity, so that a single identity cannot fill the page."""
        first_indices: dict[str | None, int] = {}
        for index in candidate_indices:
            first_indices.setdefault(splits.query[index].pid, index)
        indices = list(first_indices.values())[:QUERY_COUNT]
        queries = [splits.query[index] for index in indices]
        rankings = scoring.find_top_matches(features, queries, galleries[0], protocol, MATCH_COUNT)
        for index, query, matches in zip(indices, queries, rankings, strict=True):
            yield QueryVisualization(
                path=query.path,
                ap=float(scores.ap[index]),
                first_match=int(scores.first_match[index]),
                in_black=bool(in_black[index]),
                explanation=explain_image(extractor, query.path),
                matches=[(match.path, match.pid == query.pid) for match in matches],
            )

    best_first = [index for index in np.argsort(-scores.ap, kind="stable") if has_match[index]]
    return {
        "name": name,
        "gallery_size": len(galleries[0]),
        "trial_count": len(trials),
        "unmatched": scores.unmatched_count,
        "mINP": np.mean([trial["feature"].mINP for trial in trials]),
        "groups": groups,
        "branches": [branch for branch in trials[0] if branch != "feature"],
        "color": labels.color,
        "origins": sorted(set(labels.origins)),
        "cmc": build_line_chart("CMC: queries matched within a rank (%)", "rank", cmc_curves),
        "distances": _build_distance_chart(extractor, features, splits, protocol.tracklets),
        "queries": {
            "Best queries": list(visualize_queries(best_first)),
            "Worst queries": list(visualize_queries(reversed(best_first))),
        },
    }


def _build_distance_chart(
    extractor: Extractor, features: scoring.FeatureFunction, splits: Splits, tracklets: bool
) -> Chart | None:
    samples = dataset_calibration.get_query_identity_samples(splits)
    labels = ([str(getattr(sample, name)) for sample in samples] for name in ("pid", "camera"))
    pairs = compute_pairs(features(get_paths(samples))["feature"], *labels)
    impostor_distances = pairs.impostor_distances
    if not (len(pairs.genuine_distances) and len(impostor_distances)):
        return None
    marks = {"1 % false matches": float(impostor_distances[int(DEFAULT_FALSE_MATCH_RATE * len(impostor_distances))])}
    calibration = find_model_calibration(extractor)
    if calibration and tracklets:
        calibration = calibration.tracklets
    if calibration and (model_threshold := calibration.threshold()):
        accepted_percentage = 100 * (impostor_distances < model_threshold).mean()
        marks[f"the model's: {accepted_percentage:.1f} %"] = model_threshold
    distances = {"impostor pairs": impostor_distances, "genuine pairs": pairs.genuine_distances}
    return build_histogram_chart("Pairs by their distance (%), and thresholds", "distance", distances, marks)


def _compute_mean_head_weight(extractor: Extractor, paths: list[str]) -> float | None:
    if not isinstance(backend := extractor.backend, TorchBackend) or not isinstance(model := backend.model, HAA):
        return None
    batches = extractor.read(paths[:: math.ceil(len(paths) / MAX_WEIGHT_SAMPLES)])
    with backend.autocast():
        return torch.cat([model.explain(batch).weights[:, 1] for batch in batches]).mean().item()
