"""Thread counts and threaded iteration."""

import itertools
import os
import sys

import pytest

from haa_plugin.utils.threads import get_thread_count, map_in_threads


def test_map_in_threads_keeps_order_and_reads_input_lazily():
    results = map_in_threads(str, itertools.count(), chunk_size=3, thread_count=2)
    assert list(itertools.islice(results, 100)) == [str(index) for index in range(100)]


@pytest.mark.parametrize(("local_world_size", "expected"), [("0", 3), ("4", 8), ("1", 16)])
def test_get_thread_count_divides_cores_among_ranks(local_world_size, expected, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", local_world_size)
    assert get_thread_count() == expected
