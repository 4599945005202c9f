"""A model's weights and metrics before fine-tuning, to compare the result with and to roll back to."""

import copy
from collections.abc import Callable
from statistics import mean

from torch import nn

from haa_plugin.evaluation.scoring import Metrics


class Baseline:
    """A copy of the current weights of ``model``, whose metrics are ``metrics``."""

    def __init__(self, model: nn.Module, metrics: Metrics) -> None:
        self._model = model
        self._state_dict = copy.deepcopy(model.state_dict())
        self._metrics = metrics

    def restore_if_better(self, metrics: Metrics, log: Callable[[str], None]) -> bool:
        """Roll the model back if its mean mAP over the targets has fallen.

        Args:
            metrics: The metrics of the model's current weights.
            log: Receives the comparison.

        Returns:
            Whether the model was rolled back.
        """
        baseline_map = _compute_mean_map(self._metrics)
        trained_map = _compute_mean_map(metrics)
        comparison = f"mAP was {100 * baseline_map:.1f} before training and {100 * trained_map:.1f} after"
        if trained_map >= baseline_map:
            log(comparison)
            return False
        log(f"{comparison}, so the initial weights are restored")
        self._model.load_state_dict(self._state_dict)
        return True

    def add_baseline_metrics(self, metrics: Metrics) -> Metrics:
        """Return ``metrics`` with each target's ``before_mAP`` and ``before_rank1``."""
        return {
            name: scores | {f"before_{key}": self._metrics[name][key] for key in ("mAP", "rank1")}
            for name, scores in metrics.items()
        }


def _compute_mean_map(metrics: Metrics) -> float:
    return mean(scores["mAP"] for scores in metrics.values())
