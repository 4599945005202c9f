"""Evaluation of a model's features on datasets, shared by training, ``haa test`` and the report."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, compress, islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from haa_plugin.datasets.samples import Splits, get_paths
from haa_plugin.datasets.tracklets import Tracklet, as_tracklets
from haa_plugin.inference.pooling import pool_features
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.layers.fusion import FixedFusion
from haa_plugin.metrics.distance_metric import DistanceMetric, MetricName
from haa_plugin.metrics.retrieval import Scores, evaluate, is_junk
from haa_plugin.utils.validation import FrozenConfig, Items, NonNegativeInt, OpenUnitFloat, PositiveInt, define_field

Metrics = dict[str, dict[str, float]]
"""Metric values by dataset name and metric name."""
FeatureFunction = Callable[[Sequence[str]], Mapping[str, Tensor]]
"""Maps N paths to the model's (N, D) ``feature``, and to those of its other branches by name."""


class RankingConfig(FrozenConfig):
    """The evaluation keys of the config's ``test`` section."""

    dist_metric: MetricName = define_field("euclidean", "or cosine")
    normalize_feature: bool = define_field(False, "L2-normalize the features, as haa-plugin's models always do")
    ranks: Items[PositiveInt] = define_field((1, 5, 10, 20), "the ranks of the CMC curve to report")
    rerank: bool = define_field(False, "k-reciprocal re-ranking")
    flip: bool = define_field(False, "haa-plugin: average the features of each image and of its horizontal flip")
    tracklets: bool = define_field(
        False, "haa-plugin: pool the images of each identity, camera and track, and rank those"
    )

    @property
    def distance_metric(self) -> DistanceMetric:
        """The distance metric that these keys specify."""
        return DistanceMetric(metric="cosine" if self.normalize_feature else self.dist_metric, rerank=self.rerank)


class EvaluationConfig(RankingConfig):
    """The evaluation config. Field names are stored in ``tested.json``, and are torchreid's where it has the key."""

    use_metric_cuhk03: bool = False
    compare_fusion: Items[OpenUnitFloat] = ()
    """Further head-shoulder weights at which to fuse and score HAA's streams, reported as ``fixed_40`` for 0.4."""
    most_frames: NonNegativeInt = 0
    """The maximum number of frames per tracklet, or 0 for no limit."""


def pool_by_tracklet(
    features: FeatureFunction, splits: Splits, config: EvaluationConfig
) -> tuple[FeatureFunction, Splits]:
    """Return ``features`` and ``splits`` at tracklet level if ``config.tracklets`` is set, and otherwise unchanged."""
    if not config.tracklets:
        return features, splits

    def extract_tracklet_features(paths: Sequence[str]) -> dict[str, Tensor]:
        frame_paths = [cast(Tracklet, path).frames for path in paths]
        tracklet_ids = np.repeat(np.arange(len(paths)), [len(frames) for frames in frame_paths])
        return {
            name: torch.from_numpy(pool_features(frame_features.numpy(), tracklet_ids))
            for name, frame_features in features(list(chain(*frame_paths))).items()
        }

    return extract_tracklet_features, as_tracklets(splits, config.most_frames)


def score_branches(
    features: FeatureFunction,
    queries: list[ImageRecord],
    gallery: list[ImageRecord],
    config: EvaluationConfig,
    device: torch.device,
) -> dict[str, Scores]:
    """Score each of a model's branches against one gallery.

    Args:
        features: Maps paths to features by branch name.
        queries: The query samples.
        gallery: The gallery samples.
        config: The evaluation config.
        device: The device that ranks.

    Returns:
        The scores by branch name, with the model's output under ``feature``.

    Raises:
        HAAError: The features are not finite, or no query has a true match.
    """
    query_branches = _iterate_branches(features(get_paths(queries)), config)
    gallery_branches = _iterate_branches(features(get_paths(gallery)), config)
    pids = [[str(sample.pid) for sample in samples] for samples in (queries, gallery)]
    cameras = [[str(sample.camera) for sample in samples] for samples in (queries, gallery)]
    with warnings.catch_warnings(action="ignore"):  # callers report unmatched queries themselves
        return {
            name: evaluate(
                query_features.to(device),
                gallery_features.to(device),
                *pids,
                *cameras,
                **dict(config.distance_metric),
                max_rank=max([50, *config.ranks]),
                single_shot=config.use_metric_cuhk03,
            )
            for (name, query_features), (_, gallery_features) in zip(query_branches, gallery_branches, strict=True)
        }


def _has_haa_streams(branches: Mapping[str, Tensor]) -> bool:
    return {"global", "head_shoulder"} <= set(branches)


def _iterate_branches(branches: Mapping[str, Tensor], config: EvaluationConfig) -> Iterator[tuple[str, Tensor]]:
    """Yield the model's branches, then the fixed fusions of ``config.compare_fusion``."""
    yield from branches.items()
    if _has_haa_streams(branches):
        for weight in config.compare_fusion:
            yield f"fixed_{100 * weight:g}", FixedFusion(weight)(branches["global"], branches["head_shoulder"]).feature


def find_top_matches(
    features: FeatureFunction,
    queries: list[ImageRecord],
    gallery: list[ImageRecord],
    config: EvaluationConfig,
    top_k: int,
) -> Iterator[list[ImageRecord]]:
    """Yield each query's ``top_k`` nearest gallery samples, excluding junk and those with its pid and camera."""
    gallery = list(compress(gallery, ~is_junk([str(sample.pid) for sample in gallery])))
    query_features = features(get_paths(queries))["feature"]
    gallery_features = features(get_paths(gallery))["feature"]
    rankings = config.distance_metric.iterate_rankings(query_features, gallery_features)
    for query, ranking in zip(queries, rankings, strict=True):
        ranked = (gallery[index] for index in ranking.numpy())
        scored = (sample for sample in ranked if (sample.pid, sample.camera) != (query.pid, query.camera))
        yield list(islice(scored, top_k))


def score_datasets(
    features: FeatureFunction,
    datasets: Mapping[str, Splits],
    config: EvaluationConfig,
    device: torch.device,
    log: Callable[[str], None],
) -> Metrics:
    """Evaluate on each dataset, averaging over its gallery trials, and log a table of the results.

    Args:
        features: Maps paths to features by branch name.
        datasets: The datasets by name.
        config: The evaluation config.
        device: The device that ranks.
        log: Receives each block of text.

    Returns:
        ``{dataset: {"mAP": ..., "rank1": ...}}``, with the other branches' metrics under keys such as ``global_mAP``.

    Raises:
        HAAError: The features are not finite, or no query of a dataset has a true match.
    """
    metrics = {}
    ranks = sorted({1, *config.ranks})
    for name, image_splits in datasets.items():
        ranked_features, splits = pool_by_tracklet(features, image_splits, config)
        trials = [
            score_branches(ranked_features, splits.query, gallery, config, device) for gallery in splits.galleries
        ]
        table = {branch: _average_metrics([trial[branch].to_dict(ranks) for trial in trials]) for branch in trials[0]}
        log(_format_table(name, table, [trial["feature"] for trial in trials], config))
        metrics[name] = table.pop("feature")
        metrics[name] |= {f"{branch}_{key}": value for branch, row in table.items() for key, value in row.items()}
        if config.compare_fusion and _has_haa_streams(branches := ranked_features(get_paths(splits.query))):
            metrics[name]["head_weight"] = _compute_mean_head_weight(branches)
            log(f"  The queries' mean head-shoulder weight is {metrics[name]['head_weight']:.3f}")
    if len(metrics) > 2:
        log(_format_summary(metrics))
    return metrics


def _compute_mean_head_weight(branches: Mapping[str, Tensor]) -> float:
    """Recover the mean head-shoulder weight from the norms of the fused feature's two segments."""
    dims = [branches[name].shape[1] for name in ("global", "head_shoulder")]
    global_norms, head_norms = (segment.norm(dim=1) for segment in branches["feature"].split(dims, 1))
    return (head_norms / (global_norms + head_norms)).mean().item()


def _average_metrics(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


def _format_summary(metrics: Metrics) -> str:
    width = max(map(len, metrics)) + 2
    lines = [f"{name:{width}}{100 * row['mAP']:8.1f}{100 * row['rank1']:8.1f}" for name, row in metrics.items()]
    return "\n".join([f"\n{'':{width}}{'mAP':>8}{'rank1':>8}", *lines])


def _format_table(name: str, table: dict[str, dict[str, float]], trials: list[Scores], config: EvaluationConfig) -> str:
    title = name
    if config.tracklets:
        title += " (by tracklet)"
    if config.flip:
        title += " (flip-averaged)"
    if config.rerank:
        title += " (re-ranked)"
    if len(trials) > 1:
        title += f" (mean of {len(trials)} trials)"
    rows = {branch.replace("_", "-"): row for branch, row in table.items() if branch != "feature"}
    if not rows:
        rows["model"] = table["feature"]
    else:
        rows["output feature" if "fused" in rows else "fused"] = table["feature"]
    lines = [f"{title}\n{'':16}" + "".join(f"{key:>8}" for key in table["feature"])]
    lines += [f"  {label:14}" + "".join(f"{100 * value:8.1f}" for value in row.values()) for label, row in rows.items()]
    if unmatched_count := trials[0].unmatched_count:
        query_count = len(trials[0].ap)
        lines.append(
            f"  {unmatched_count} of {query_count} queries have no match from another camera and are not scored"
        )
    return "\n".join(lines)
