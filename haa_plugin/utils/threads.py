"""Thread counts, threaded iteration and fork safety. Nothing here imports torch."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched, islice

MAX_THREADS_PER_RANK = 16
PENDING_CHUNKS_PER_THREAD = 4


def get_compute_thread_count() -> int:
    """Return torch's thread count if torch is loaded, else ``OMP_NUM_THREADS``, else the number of usable cores."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    requested_count = os.environ.get("OMP_NUM_THREADS", "")
    if requested_count.isdecimal() and int(requested_count) > 0:
        return int(requested_count)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_thread_count() -> int:
    """Return the number of threads that this process may use to decode images.

    ``torchrun`` limits torch to one thread, which is too few for decoding, so its ranks divide the cores instead.
    """
    thread_count = get_compute_thread_count()
    if rank_count := int(os.environ.get("LOCAL_WORLD_SIZE", 0)):
        cores_per_rank = (os.cpu_count() or 1) // rank_count
        return max(thread_count, min(MAX_THREADS_PER_RANK, cores_per_rank))
    return thread_count


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], chunk_size: int = 32, thread_count: int = 0
) -> Iterator[Result]:
    """Apply a function that releases the GIL, such as image decoding, on a thread pool.

    Args:
        function: The function to apply to each item.
        items: The inputs. At most ``PENDING_CHUNKS_PER_THREAD`` chunks per thread are consumed ahead of the caller.
        chunk_size: The number of items per task.
        thread_count: The pool size, or 0 for ``get_thread_count()``.

    Yields:
        The results, in input order.
    """

    def process_chunk(chunk: tuple[Item, ...]) -> list[Result]:
        return [function(item) for item in chunk]

    thread_count = thread_count or get_thread_count()
    chunks = batched(items, chunk_size)
    with ThreadPoolExecutor(thread_count) as executor:
        while pending_chunks := list(islice(chunks, PENDING_CHUNKS_PER_THREAD * thread_count)):
            for results in executor.map(process_chunk, pending_chunks):
                yield from results


def prefetch_batches[Batch](batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the items of ``batches``, computing each on a background thread while the previous one is in use."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch


@cache
def register_fork_handler() -> None:
    """Limit torch to one thread in every child that this process forks from now on, as ``DataLoader`` workers do.

    OpenMP's threads do not survive ``fork``, so a multithreaded operation deadlocks in the child once the parent has
    run one.
    """

    def disable_torch_threads() -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=disable_torch_threads)
