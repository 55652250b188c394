"""A long run of different shapes keeps neither their programs nor their traces."""

import gc
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jax.extend.backend import get_backend
from jax.extend.core import Jaxpr

from bayes_irl._util import compiled as module


def kept():
    gc.collect()
    traces = sum(type(one) is Jaxpr for one in gc.get_objects())
    return np.array([len(get_backend().live_executables()), traces])


def test_what_is_kept_levels_off(monkeypatch):
    monkeypatch.setattr(module, "_program", lru_cache(2)(module._program.__wrapped__))
    monkeypatch.setattr(module, "_BETWEEN_CLEARINGS", 10)
    run = module.compiled(lambda x: jnp.where(x > 0, x, jnp.exp(x)))
    found = []
    for sizes in (range(1, 11), range(11, 31)):
        assert [run(np.ones(size)).shape for size in sizes] == [(size,) for size in sizes]
        found.append(kept())
    assert (found[1] <= found[0]).all()
