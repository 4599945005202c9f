"""Collective operations for ``torchrun``. In a single process, each returns its input."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor
from torch import distributed as dist


def get_world_size() -> int:
    """Return the number of ranks, which is 1 outside a process group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Return the rank of this process, which is 0 outside a process group."""
    return dist.get_rank() if get_world_size() > 1 else 0


@contextmanager
def join_process_group(use_gpu: bool) -> Iterator[None]:
    """Join the process group that ``torchrun`` defines in the environment, if any, for the duration of the block.

    Args:
        use_gpu: Whether to use NCCL and the GPU ``LOCAL_RANK`` instead of Gloo.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if use_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if use_gpu else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def broadcast_object[Value](value: Value) -> Value:
    """Return rank 0's picklable ``value`` on every rank."""
    values = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def run_on_rank_zero[Value](function: Callable[[], Value]) -> Value:
    """Call ``function`` on rank 0 only, and return its picklable result on every rank."""
    result = function() if get_rank() == 0 else None
    return cast(Value, broadcast_object(result))


def all_gather_object[Value](value: Value) -> list[Value]:
    """Return every rank's picklable ``value``, in rank order."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def all_reduce_sum(values: Tensor) -> Tensor:
    """Sum ``values`` over all ranks in place, and return it."""
    if get_world_size() > 1:
        dist.all_reduce(values)
    return values


def concatenated(values: Tensor) -> Tensor:
    """All-gather a tensor with gradient, for a loss that every rank computes on the global batch.

    Args:
        values: This rank's (N, ...) rows. N must be equal on all ranks.

    Returns:
        The (world_size * N, ...) rows, in rank order. Only this rank's rows carry gradient, which is multiplied by the
        world size because DDP averages gradients.
    """
    if get_world_size() == 1:
        return values
    shards = [torch.empty_like(values) for _ in range(get_world_size())]
    dist.all_gather(shards, values.detach().contiguous())
    shards[get_rank()] = values.detach() + (values - values.detach()) * get_world_size()
    return torch.cat(shards)
