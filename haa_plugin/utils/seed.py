"""Seeding of the random number generators."""

import random

import numpy as np
import torch


def derive_seed(*keys: int) -> int:
    """Return a 32-bit seed derived from non-negative integers, such as (seed, epoch)."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def seed_everything(*keys: int) -> None:
    """Seed Python, NumPy and torch.

    Args:
        *keys: Non-negative integers, such as (seed, epoch). Reseeding from them makes it unnecessary to save the
            generators' states in a checkpoint.
    """
    seed = derive_seed(*keys)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
