"""The training loop of every task: seeding, checkpointing, resuming and logging."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from haa_plugin import distributed
from haa_plugin.errors import HAAError
from haa_plugin.torchreid_compat.api import Checkpoint
from haa_plugin.training.optim import param_groups
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.tasks.base import Epoch, Task
from haa_plugin.utils.seed import derive_seed, seed_everything

GPU_MIN_CHECKPOINT_SECONDS = 30
"""On a GPU, an epoch can end sooner than its checkpoint is written."""
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
_OVERFLOW_MESSAGE = "the gradients overflow in fp16 at every loss scale; set precision to bf16 or fp32"


class Trainer:
    """Trains a task. Entering it locks the directory and restores an interrupted run; iterating it trains.

    Args:
        task: The networks, batches and losses.
        directory: Receives the checkpoint, the log and TensorBoard's events.
        epochs: The total number of epochs.
        seed: The only source of randomness, so that no generator state needs saving.
        start_epoch: The number of epochs to skip.
        initial_epoch_count: The number of epochs that a resumed run began with.
        print_freq: The number of steps between checks of the loss.
        checkpoint_minutes: The maximum time between checkpoints.
    """

    def __init__(
        self,
        task: Task,
        directory: RunDirectory,
        *,
        epochs: int,
        seed: int,
        start_epoch: int = 0,
        initial_epoch_count: int | None = None,
        print_freq: int = 20,
        checkpoint_minutes: float = 5,
    ) -> None:
        self.task = task
        self.directory = directory
        self.history: list[dict[str, float]] = []
        """The mean losses of each completed epoch."""
        self._seed = seed
        self._epoch_count = epochs
        self._initial_epoch_count = min(initial_epoch_count or epochs, epochs)
        self._print_freq = print_freq
        self._max_checkpoint_seconds = 60 * checkpoint_minutes
        self._min_checkpoint_seconds = 0.0
        if task.optimizer_step.device.type == "cuda":
            self._min_checkpoint_seconds = min(GPU_MIN_CHECKPOINT_SECONDS, self._max_checkpoint_seconds)
        self._epoch_index = start_epoch
        self._completed_steps = 0
        self._loss_totals: dict[str, Tensor] = {}
        self._has_loss_scale = not task.optimizer_step.scaler.is_enabled()
        self._checkpoint_time = time.monotonic()
        self._summary_writer: SummaryWriter | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if checkpoint := stack.enter_context(self.directory.acquire_lock()):
                self._load_checkpoint(checkpoint)
            if self.directory.is_writer:
                self._summary_writer = stack.enter_context(SummaryWriter(str(self.directory.path)))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    def __iter__(self) -> Iterator[Epoch]:
        """Train the remaining epochs, and yield each one once it is complete.

        Raises:
            HAAError: If the loss or a weight is not finite, or a checkpoint cannot be written.
        """
        disable = None if self.directory.is_writer else True
        with tqdm(
            total=self._epoch_count, initial=self._epoch_index, disable=disable, leave=False, bar_format=_BAR_FORMAT
        ) as progress_bar:
            while self._epoch_index < self._epoch_count:
                epoch = Epoch(self._epoch_index, self._epoch_count, self._initial_epoch_count)
                self._train_epoch(epoch, progress_bar)
                self.task.end_epoch(epoch)
                self._epoch_index += 1
                self._completed_steps = 0
                self._loss_totals = {}
                if self._epoch_index == self._epoch_count or self._checkpoint_age >= self._min_checkpoint_seconds:
                    self._save_checkpoint()
                yield epoch
        self.directory.wait()

    def record_scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        """Add a point at ``step`` to the TensorBoard curve ``<group>/<name>`` of each of ``values``."""
        if self._summary_writer is not None:
            for name, value in values.items():
                self._summary_writer.add_scalar(f"{group}/{name}", value, step)

    @property
    def _checkpoint_age(self) -> float:
        return time.monotonic() - self._checkpoint_time

    def _train_epoch(self, epoch: Epoch, progress_bar: tqdm) -> None:
        rank = distributed.get_rank()
        task = self.task
        seed_everything(self._seed, epoch.index)  # the same on every rank, so that their slices form one batch
        batch_indices = task.sample_batch_indices(np.random.default_rng([self._seed, epoch.index]))
        seed_everything(self._seed, epoch.index, rank + 1)
        stage = task.begin_epoch(epoch)
        title = f"epoch {epoch.index + 1}/{epoch.total}" + (f" ({stage})" if stage else "")
        progress_bar.set_description_str(title)
        batches = task.iterate_batches(batch_indices, np.random.default_rng([self._seed, epoch.index, rank]))
        step_count = len(batch_indices)
        first_step = self._completed_steps
        initial_scale = task.optimizer_step.scaler.get_scale()
        start_time = time.perf_counter()

        for step in range(step_count):
            torch.manual_seed(derive_seed(self._seed, epoch.index, rank + 1, step + 1))
            batch = next(batches)
            if step < first_step:  # regenerated only to advance the generator
                start_time = time.perf_counter()
                continue
            with param_groups.scale_learning_rates(task.optimizers, task.get_lr_multiplier(epoch, step / step_count)):
                learning_rate = task.optimizers[0].param_groups[-1]["lr"]
                losses = self._run_step(batch)
            self._loss_totals = {name: self._loss_totals.get(name, 0) + loss for name, loss in losses.items()}
            self._completed_steps = step + 1
            is_last_step = self._completed_steps == step_count
            if is_last_step or self._completed_steps % self._print_freq == 0:
                mean_losses = self._compute_mean_losses(epoch)
                first_name = next(iter(mean_losses))
                progress_bar.set_postfix({first_name: f"{mean_losses[first_name]:.3f}"}, refresh=False)
                global_step = epoch.index * step_count + self._completed_steps
                self.record_scalars("Train", mean_losses | {"lr": learning_rate}, global_step)
            if not is_last_step and self._checkpoint_age > self._max_checkpoint_seconds:
                self._save_checkpoint()
            position = epoch.index + self._completed_steps / step_count
            progress_bar.update(min(position, epoch.total - 1e-9) - progress_bar.n)

        if task.optimizer_step.scaler.get_scale() < min(initial_scale, 1):
            raise HAAError(_OVERFLOW_MESSAGE)
        self.history.append(mean_losses)
        epoch_seconds = (time.perf_counter() - start_time) * step_count / (step_count - first_step)
        throughput = batch_indices.numel() * distributed.get_world_size() / epoch_seconds
        remaining_time = tqdm.format_interval(epoch_seconds * (epoch.total - epoch.index - 1))
        loss_text = "  ".join(f"{name} {value:.3f}" for name, value in mean_losses.items())
        self.directory.log(f"{title}  {loss_text}  {throughput:.1f} images/s  {remaining_time} left")

    def _run_step(self, batch: object) -> Mapping[str, Tensor]:
        """fp16 skips a step whose gradients overflow, so the first is repeated until the loss scale is low enough."""
        scaler = self.task.optimizer_step.scaler
        while not self._has_loss_scale:
            previous_scale = scaler.get_scale()
            losses = self.task.train_step(batch)
            if scaler.get_scale() >= previous_scale:
                self._has_loss_scale = True
                return losses
            if scaler.get_scale() < 1:
                raise HAAError(_OVERFLOW_MESSAGE)
        return self.task.train_step(batch)

    def _compute_mean_losses(self, epoch: Epoch) -> dict[str, float]:
        """Average the epoch's losses so far. This is the loop's only synchronization with the device."""
        totals = distributed.all_reduce_sum(torch.stack(list(self._loss_totals.values())))
        means = (totals / (self._completed_steps * distributed.get_world_size())).tolist()
        if not all(map(math.isfinite, means)):
            self.directory.wait()
            raise self.directory.make_divergence_error(f"the loss is not finite in epoch {epoch.index + 1}")
        return dict(zip(self._loss_totals, means, strict=True))

    def _save_checkpoint(self) -> None:
        self.directory.save(
            self.task.network.state_dict(),
            epoch=self._epoch_index,
            step=self._completed_steps,
            totals=self._loss_totals,
            first_epochs=self._initial_epoch_count,
            history=self.history,
            optimizer=self.task.optimizers[0].state_dict(),  # the key that torchreid resumes from
            more_optimizers=[optimizer.state_dict() for optimizer in self.task.optimizers[1:]],
            scaler=self.task.optimizer_step.scaler.state_dict(),
            **self.task.state_dict(),
        )
        self._checkpoint_time = time.monotonic()

    def _load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.task.load_state_dict(checkpoint)
        optimizer_states = [checkpoint["optimizer"], *checkpoint["more_optimizers"]]
        for optimizer, state in zip(self.task.optimizers, optimizer_states, strict=True):
            param_groups.load_optimizer_state(optimizer, state, self.directory.checkpoint_path)
        if checkpoint.get("scaler"):
            self.task.optimizer_step.scaler.load_state_dict(checkpoint["scaler"])
        self.history = checkpoint["history"]
        self._epoch_index = checkpoint["epoch"]
        self._completed_steps = checkpoint["step"]
        self._initial_epoch_count = checkpoint["first_epochs"]
        device = self.task.optimizer_step.device
        self._loss_totals = {name: total.to(device) for name, total in checkpoint.get("totals", {}).items()}
        position = f"epoch {self._epoch_index}"
        if self._completed_steps:
            position = f"step {self._completed_steps} of epoch {self._epoch_index + 1}"
        self.directory.log(f"Resuming after {position} of {self._epoch_count} from {self.directory.checkpoint_path}")
