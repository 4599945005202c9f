"""A learning rate scheduler as a function of the position in the run."""

import copy
import warnings
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from haa_plugin.errors import HAAError
from haa_plugin.training.metadata import format_plain_values


class SeekableSchedule:
    """Sets the learning rates for any position, so that resuming or extending a run needs no scheduler state.

    Args:
        optimizer: The optimizer.
        scheduler: One of torch's, which change once per epoch; one of timm's, which change every step; or None.
    """

    def __init__(self, optimizer: Optimizer, scheduler: Any) -> None:
        self.optimizer = optimizer
        self.scheduler = scheduler
        self._initial_learning_rates = [group["lr"] for group in optimizer.param_groups]
        self._initial_state = copy.deepcopy(scheduler.state_dict()) if scheduler else {}

    def seek(self, position: float) -> None:
        """Set the learning rates for ``position``, in epochs."""
        if not isinstance(self.scheduler, LRScheduler):
            if self.scheduler:
                self.scheduler.step(position)
            return
        if self.scheduler.last_epoch > position:
            self.scheduler.load_state_dict(copy.deepcopy(self._initial_state))
            for group, learning_rate in zip(self.optimizer.param_groups, self._initial_learning_rates, strict=True):
                group["lr"] = learning_rate
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped yet
            for _ in range(self.scheduler.last_epoch, int(position)):
                self.scheduler.step()

    def validate_length(self, epoch_count: int) -> None:
        """Raise ``HAAError`` if a cosine schedule would reach 0 before ``epoch_count`` epochs."""
        if isinstance(self.scheduler, CosineAnnealingLR) and self.scheduler.T_max < epoch_count:
            raise HAAError(
                f"the cosine schedule reaches 0 after {self.scheduler.T_max:g} epochs and then rises again; "
                f"build it with max_epoch={epoch_count}, and load no earlier state into it"
            )

    def describe(self) -> dict[str, object]:
        """Return plain values that identify the optimizer and the scheduler, under the keys that checkpoints store."""
        defaults = {key: value for key, value in self.optimizer.defaults.items() if key not in ("fused", "foreach")}
        attributes = format_plain_values(vars(self.scheduler)) if self.scheduler else {}
        attributes.pop("last_epoch", None)
        return {
            "optimizer": [type(self.optimizer).__name__, format_plain_values(defaults)],
            "learning rates": [float(group.get("initial_lr", group["lr"])) for group in self.optimizer.param_groups],
            "scheduler's epochs": attributes.pop("T_max", None) or attributes.pop("t_initial", None),
            "scheduler": self.scheduler and [type(self.scheduler).__name__, attributes],
        }
