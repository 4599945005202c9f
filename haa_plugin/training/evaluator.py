"""Evaluating a model on a run's targets, during or after training."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from haa_plugin import distributed
from haa_plugin.evaluation import results, scoring
from haa_plugin.evaluation.scoring import EvaluationConfig, Metrics
from haa_plugin.inference.extractor import Extractor, select_batch_size
from haa_plugin.models.base import Model
from haa_plugin.training.data_module import DataModule
from haa_plugin.utils import console


class ModelFeatures(NamedTuple):
    """The features of the targets' images, and the fingerprint of the model that computes them."""

    features: scoring.FeatureFunction
    fingerprint: str


@dataclass
class Evaluator:
    """Evaluates the current weights of a model.

    Attributes:
        model: The model. Evaluation leaves it in evaluation mode.
        data: Supplies the targets.
        device: The model's device.
        precision: The precision of feature extraction, as ``haa.precision``.
        max_batch_size: The upper limit of the extraction batch size.
        extract_features: Replaces the model: from a normalized (N, 3, H, W) batch to (N, D) features.
        log: Receives the table of metrics.
        last_features: The model's own, unflipped features from the last evaluation, which a calibration can reuse.
    """

    model: Model
    data: DataModule
    device: torch.device
    precision: str
    max_batch_size: int
    extract_features: Callable[[Tensor], Tensor] | None = None
    log: Callable[[str], None] = console.print_message
    last_features: ModelFeatures | None = field(default=None, init=False)

    def evaluate(
        self, protocol: EvaluationConfig, visrank_directory: Path | None = None, visrank_topk: int = 0
    ) -> Metrics:
        """Compute and log the metrics of each target.

        Args:
            protocol: How features become metrics.
            visrank_directory: Where to draw each query with its matches.
            visrank_topk: The number of matches to draw, or 0 for no images.

        Returns:
            The metrics by dataset name.
        """
        targets = self.data.get_targets()
        unflipped = self._build_features(flip=False)
        self.last_features = None if self.extract_features else unflipped
        features = self._build_features(flip=True).features if protocol.flip else unflipped.features
        metrics = scoring.score_datasets(features, targets, protocol, self.device, self.log)
        if visrank_directory and visrank_topk and distributed.get_rank() == 0:
            results.save_ranking_images(visrank_directory, features, targets, protocol, visrank_topk)
        return metrics

    def evaluate_and_save(self, protocol: EvaluationConfig, output_directory: Path, visrank_topk: int = 0) -> Metrics:
        """Evaluate as ``haa test`` does: write the metrics into ``output_directory`` without overwriting any."""
        features, fingerprint = self._build_features(flip=protocol.flip)
        return results.evaluate_and_save(
            output_directory,
            features,
            self.data.get_targets(),
            protocol,
            self.device,
            metadata={"fingerprint": fingerprint},
            visrank_topk=visrank_topk,
        )

    def _build_features(self, *, flip: bool) -> ModelFeatures:
        if distributed.get_world_size() > 1:
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0)  # every rank evaluates the model that rank 0 saves
        extractor = Extractor(
            self.model.eval(),
            self.device,
            input_size=self.data.input_size,
            batch_size=min(select_batch_size(self.data.input_size, self.device.type), self.max_batch_size),
            backend="torch",
            precision=self.precision,
            progress=True,
        )
        features = self.data.build_feature_cache(extractor, self.extract_features, flip=flip)
        return ModelFeatures(features, extractor.fingerprint)
