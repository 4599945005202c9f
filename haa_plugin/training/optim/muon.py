"""Muon (Jordan et al. 2024) for the parameter groups marked ``orthogonal``, and AdamW for the others."""

from collections import defaultdict

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor

from haa_plugin.utils.precision import select_dtype

MOMENTUM = 0.95
ADAMW_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_COEFFICIENTS = [
    (4.0848, -6.8946, 2.9270), (3.9505, -6.3029, 2.6377), (3.7418, -5.5913, 2.3037), (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
]  # fmt: skip


class Muon(torch.optim.AdamW):
    """Updates each matrix along its orthogonalized momentum, scaled to the RMS of an AdamW update.

    It takes AdamW's arguments, and uses timm's Newton-Schulz iteration on all matrices of one shape at once. timm's
    and torch's own optimizers run it per matrix, which leaves a GPU idle, and store their state under other keys.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update all parameters."""
        all_groups = self.param_groups
        self.param_groups = [group for group in all_groups if not group.get("orthogonal")]
        try:
            super().step()
        finally:
            self.param_groups = all_groups
        for group in all_groups:
            if not group.get("orthogonal"):
                continue
            matrices_by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    matrices_by_shape[matrix.shape].append(matrix)
            for matrices in matrices_by_shape.values():
                self._update_matrices(matrices, group["lr"], group["weight_decay"])

    def _update_matrices(self, matrices: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        for matrix in matrices:
            if not self.state[matrix]:  # AdamW's keys, so that it loads and saves them
                self.state[matrix] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(matrix)}
        momenta = [self.state[matrix]["exp_avg"] for matrix in matrices]
        torch._foreach_lerp_(momenta, [matrix.grad for matrix in matrices], 1 - MOMENTUM)  # type: ignore[misc]
        has_bf16 = select_dtype("auto", momenta[0].device) == torch.bfloat16  # emulated, it is 50 times slower
        directions = zeropower_via_newtonschulz(
            torch.stack(momenta),
            len(_NEWTON_SCHULZ_COEFFICIENTS),
            _NEWTON_SCHULZ_COEFFICIENTS,
            dtype=torch.bfloat16 if has_bf16 else torch.float32,
        )
        step_size = learning_rate * ADAMW_UPDATE_RMS * max(matrices[0].shape) ** 0.5
        torch._foreach_mul_(matrices, 1 - learning_rate * weight_decay)
        torch._foreach_add_(matrices, directions.float().contiguous().unbind(), alpha=-step_size)
