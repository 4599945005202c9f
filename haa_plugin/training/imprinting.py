"""Weight imprinting (Qi et al. 2018): each identity's classifier weights start at its mean feature.

Random classifiers would spend the first steps of a short run degrading a trained model's features.
"""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from haa_plugin.models.base import Model
from haa_plugin.training.batches import TrainingBatches
from haa_plugin.training.tasks.base import OptimizerStep

IMAGES_PER_IDENTITY = 3


@torch.no_grad()
def initialize_classifiers(model: Model, data: TrainingBatches, optimizer_step: OptimizerStep) -> None:
    """Imprint every identity classifier, and leave ``model`` in evaluation mode.

    Args:
        model: The trained model.
        data: The training set.
        optimizer_step: Supplies the autocast context.
    """
    rng = np.random.default_rng(0)
    pids = data.pids.cpu().numpy()
    indices_by_pid = defaultdict(list)
    for index in rng.permutation(len(pids)):
        indices_by_pid[pids[index]].append(index)
    selected_indices = [index for indices in indices_by_pid.values() for index in indices[:IMAGES_PER_IDENTITY]]
    step_count = math.ceil(len(selected_indices) / data.batch_size)
    batch_indices = np.resize(selected_indices, (step_count, data.batch_size))  # pads the last batch from the first

    feature_sums: dict[nn.Linear, torch.Tensor] = {}
    for batch in data.iterate_batches(torch.from_numpy(batch_indices), rng):
        with optimizer_step.autocast():
            branches = model.eval().compute_outputs(batch.images).branches
        for branch in branches.values():
            for classifier, features in branch.heads:
                feature_sum = feature_sums.setdefault(classifier, torch.zeros_like(classifier.weight))
                feature_sum.index_add_(0, batch.pids, F.normalize(features.float()))
    for classifier, feature_sum in feature_sums.items():
        classifier.weight.copy_(F.normalize(feature_sum))
