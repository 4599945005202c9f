"""Model soups and WiSE-FT (Wortsman et al. 2022), for models that were fine-tuned from one backbone."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin.layers import pixels
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.models.base import Model
from haa_plugin.transforms import degradations
from haa_plugin.transforms.batching import read_batches

BACKBONE_PREFIX = "stream.backbone.net."
STATISTICS_IMAGE_COUNT = 512
BATCH_SIZE = 32
AUGMENTATIONS = (
    degradations.RandomBoxJitter(0.3),
    degradations.RandomOcclusion(0.2),
    degradations.RandomPartialCrop(0.2),
    degradations.RandomColorShift(0.5),
)

type StateDict = Mapping[str, Tensor]


def average_state_dicts(
    state_dicts: Sequence[StateDict], base_state_dict: StateDict, base_fraction: float
) -> dict[str, Tensor]:
    """Average models, and interpolate their backbone with its pretrained weights.

    Args:
        state_dicts: The models. The classifiers and integer buffers are taken from the first.
        base_state_dict: The pretrained backbone, with keys relative to the backbone.
        base_fraction: The weight of ``base_state_dict`` in the interpolation, in [0, 1].

    Returns:
        A state dict with the keys of the first model.
    """
    average = dict(state_dicts[0])
    for key, first in state_dicts[0].items():
        if first.is_floating_point() and not key.startswith("classifier"):
            average[key] = first + sum(state_dict[key] - first for state_dict in state_dicts) / len(state_dicts)
        if key.startswith(BACKBONE_PREFIX):
            average[key] = average[key].lerp(base_state_dict[key.removeprefix(BACKBONE_PREFIX)], base_fraction)
    return average


@torch.no_grad()
def update_neck_statistics(model: Model, paths: Sequence[str]) -> None:
    """Estimate the necks' BatchNorm statistics again, since averaged statistics do not fit averaged weights.

    Args:
        model: The averaged model, which is modified in place.
        paths: The training images, of which ``STATISTICS_IMAGE_COUNT`` are sampled and augmented.
    """
    frozen = {layer for module in model.modules() if isinstance(module, FrozenModule) for layer in module.modules()}
    inputs: dict[nn.Module, list[Tensor]] = {
        layer: [] for layer in model.eval().modules() if isinstance(layer, nn.BatchNorm1d) and layer not in frozen
    }
    hooks = [neck.register_forward_pre_hook(lambda neck, args: inputs[neck].append(args[0])) for neck in inputs]
    rng = np.random.default_rng(0)
    sampled_paths = [paths[index] for index in rng.permutation(len(paths))[:STATISTICS_IMAGE_COUNT]]
    for batch in read_batches(sampled_paths, model.input_size, BATCH_SIZE):
        images = batch / 255
        for augmentation in AUGMENTATIONS:
            images = augmentation(images, rng)
        model(pixels.normalize_pixels(255 * images))
    for hook, (neck, features) in zip(hooks, inputs.items(), strict=True):
        hook.remove()
        neck.running_var, neck.running_mean = torch.var_mean(torch.cat(features), 0)
