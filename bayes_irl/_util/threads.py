"""Using all the cores. XLA lets go of Python's lock while it compiles and while it runs."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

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
