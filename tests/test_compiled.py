"""Our programs are dropped in time, and the user's own JAX is left alone."""

import gc
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import get_backend
from jax.extend.core import Jaxpr

from bayes_irl._util import compiled as module


def test_old_programs_and_traces_are_dropped_and_the_users_are_not(monkeypatch):
    monkeypatch.setattr(module, "_program", lru_cache(2)(module._program.__wrapped__))
    monkeypatch.setattr(module, "_BETWEEN_DROPS", 5)
    traced = []
    theirs = jax.jit(lambda x: traced.append(x) or x + 1)
    ours = module.compiled(lambda x: jnp.where(x > 0, x, jnp.exp(x)))
    alive = []
    for sizes in (range(1, 6), range(6, 16)):
        theirs(np.zeros(2))
        assert [ours(np.ones(size)).shape for size in sizes] == [(size,) for size in sizes]
        gc.collect()
        traces = sum(type(one) is Jaxpr for one in gc.get_objects())
        alive.append(np.array([len(get_backend().live_executables()), traces]))
    assert (alive[1] <= alive[0]).all()
    theirs(np.zeros(2))
    theirs.lower(np.zeros(2))
    assert len(traced) == 1
