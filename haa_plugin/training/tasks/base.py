"""The interface between the trainer and what it trains: a task defines its networks, batches and losses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from haa_plugin.torchreid_compat.api import Checkpoint
from haa_plugin.utils import precision

WARMUP_START_MULTIPLIER = 0.01


@dataclass(frozen=True)
class Epoch:
    """The position of an epoch in its run.

    Attributes:
        index: The zero-based index.
        total: The number of epochs in the run.
        first_total: The number of epochs that the run began with. The warm-up and the stages keep to it when a
            finished run is extended.
    """

    index: int
    total: int
    initial_epoch_count: int

    def is_in_first(self, fraction: float) -> bool:
        """Return whether this epoch is in the first ``fraction`` of the run. The last epoch never is."""
        return self.index < min(round(fraction * self.initial_epoch_count), self.initial_epoch_count - 1)


class OptimizerStep:
    """An optimizer step with mixed precision, loss scaling and gradient clipping.

    Args:
        device: The device of the parameters.
        dtype: The autocast dtype. float16 enables loss scaling.
        clip_grad: The maximum gradient norm, or 0 for no clipping.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype, clip_grad: float = 0) -> None:
        self.device = device
        self.dtype = dtype
        self.clip_grad = clip_grad
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        """Return the context for the forward pass."""
        return precision.autocast(self.device, self.dtype)

    def __call__(self, optimizer: Optimizer, loss: Tensor) -> None:
        """Backpropagate the scalar ``loss`` and update the parameters of ``optimizer``."""
        optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        if self.clip_grad:
            self.scaler.unscale_(optimizer)
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            nn.utils.clip_grad_norm_(parameters, self.clip_grad)
        self.scaler.step(optimizer)
        self.scaler.update()


class Task[AnyBatch](ABC):
    """What a trainer runs.

    Args:
        network: The module whose state dict is the checkpoint's.
        optimizers: The optimizers, whose states are checkpointed.
        optimizer_step: Turns a loss into an update.
    """

    warmup_fraction = 0.0
    """The fraction of the run over which the learning rate rises linearly."""
    cosine_decay = False
    """Whether the learning rate also follows half a cosine down to 0 at the end of the run."""

    def __init__(self, network: nn.Module, optimizers: list[Optimizer], optimizer_step: OptimizerStep) -> None:
        self.network = network
        self.optimizers = optimizers
        self.optimizer_step = optimizer_step

    def begin_epoch(self, epoch: Epoch) -> str:
        """Prepare the networks for ``epoch``, and return the name of its stage, or ``""`` if there is only one."""
        self.network.train()
        return ""

    @abstractmethod
    def sample_batch_indices(self, rng: np.random.Generator) -> Tensor:
        """Sample this process's indices for one epoch, shaped (steps, batch size)."""

    @abstractmethod
    def iterate_batches(self, batch_indices: Tensor, rng: np.random.Generator) -> Iterator[AnyBatch]:
        """Yield one batch per row of ``batch_indices``.

        A resumed epoch regenerates the batches that it skips, so they must not depend on the weights.
        """

    def get_lr_multiplier(self, epoch: Epoch, progress: float) -> float:
        """Return the learning rate multiplier once the fraction ``progress`` of ``epoch`` is complete."""
        position = epoch.index + progress
        multiplier = (1 + math.cos(math.pi * position / epoch.total)) / 2 if self.cosine_decay else 1
        if not self.warmup_fraction:
            return multiplier
        return min(multiplier, WARMUP_START_MULTIPLIER + position / epoch.initial_epoch_count / self.warmup_fraction)

    @abstractmethod
    def train_step(self, batch: AnyBatch) -> Mapping[str, Tensor]:
        """Train on one batch, and return the scalar losses by name."""

    def end_epoch(self, epoch: Epoch) -> None:
        """Finish ``epoch``, before its checkpoint is saved."""
        self.network.eval()

    def state_dict(self) -> dict[str, object]:
        """Return the checkpoint entries other than the weights and the optimizer states."""
        return {}

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Load the weights, and the entries that the task added to ``checkpoint``."""
        self.network.load_state_dict(checkpoint["state_dict"])
