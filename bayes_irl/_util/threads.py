"""Long runs: all the cores, and a bar. XLA lets go of Python's lock as it compiles and runs."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from bayes_irl._util.arguments import flag

_MOST_THREADS = 8


def threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


@cache
def _libraries() -> ThreadpoolController:
    import_module("scipy.linalg")  # whose LAPACK JAX calls
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """Our matrices are small and our own threads fill the cores, so BLAS's would only spin."""
    return _libraries().limit(limits=1, user_api="blas")


def side_by_side(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of independent steps. The first runs in this thread, so Ctrl-C stops it."""
    pool = ThreadPoolExecutor(max(threads() - 1, 1))  # more steps than cores would only use memory
    try:
        futures = [pool.submit(step) for step in others]
        return [first(), *(future.result() for future in futures)]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


_LONG = 2  # seconds


def check_progress(progress: Any) -> bool | None:
    return None if progress is None else flag(progress, "progress")


def progress_bar(
    progress: bool | None, unit: str, items: Iterable | None = None, **options: Any
) -> tqdm:
    """With `progress` None, the bar shows only on a long run in a terminal."""
    hidden = None if progress is None else not progress
    return tqdm(items, unit=unit, disable=hidden, delay=0 if progress else _LONG, **options)
