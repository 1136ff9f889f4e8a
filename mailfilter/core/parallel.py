"""An ordered map over all cores."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any
lazy from concurrent.futures import ProcessPoolExecutor
lazy from multiprocessing import get_context

from mailfilter.core.processes import set_parent_death_signal, tune_memory_allocation

type Progress = Callable[[Iterable[Any], str, int | None], Iterable[Any]]  # takes items, a title and their count

_BATCH_ITEMS = 400
_BATCH_BYTES = 4 << 20
_MIN_BATCHES_TO_FORK = 3

_inherited_function: Callable[[list[Any]], list[Any]]  # set in forked processes only, so that a model is never pickled


def skip_progress[Item](items: Iterable[Item], _title: str, _total: int | None) -> Iterable[Item]:
    return items


def count_cores() -> int:
    return os.process_cpu_count() or 1


def map_in_parallel[Item, Result](
    function: Callable[[list[Item]], list[Result]], items: Iterable[Item], get_size: Callable[[Item], int]
) -> Iterator[Result]:
    """`function` gets batches. Results come in order, with bounded read-ahead. Small inputs fork nothing."""
    batches = _split_into_batches(items, get_size)
    first_batches = list(islice(batches, _MIN_BATCHES_TO_FORK))
    batches, core_count = chain(first_batches, batches), count_cores()
    if len(first_batches) < _MIN_BATCHES_TO_FORK or core_count == 1:
        yield from chain.from_iterable(map(function, batches))
        return
    with ProcessPoolExecutor(core_count, get_context("fork"), _initialize_process, (function, os.getpid())) as pool:
        yield from chain.from_iterable(pool.map(_process_batch, batches, buffersize=4 * core_count))


def _split_into_batches[Item](items: Iterable[Item], get_size: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    batch_bytes = 0
    for item in items:
        batch.append(item)
        batch_bytes += get_size(item)
        if len(batch) >= _BATCH_ITEMS or batch_bytes >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _initialize_process(function: Callable[[list[Any]], list[Any]], parent: int) -> None:
    global _inherited_function
    _inherited_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    set_parent_death_signal(parent)
    tune_memory_allocation()


def _process_batch(batch: list[Any]) -> list[Any]:
    return _inherited_function(batch)
