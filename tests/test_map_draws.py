"""The one map over draws."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_irl import InputError
from bayes_irl._util.compiled import our_modes
from bayes_irl.uncertainty import draws
from bayes_irl.uncertainty.draws import device_width, draw_key, map_draws, seed_key

TRACED = []


def numbered(shared, index, *, power=1):
    TRACED.append(power)
    seed, scale = shared
    return {"number": index**power, "noise": scale * jax.random.uniform(draw_key(seed, 0, index))}


SHARED = seed_key(3), np.array([1.0, 1e-60])


@given(st.integers(0, 9), st.integers(1, 300), st.integers(1, 4), st.sampled_from([1, 4]))
def test_a_draw_depends_on_the_seed_and_its_number_alone(first, count, step, width):
    indices = range(first, first + count * step, step)
    found = map_draws(numbered, SHARED, indices, width=width)
    with ThreadPoolExecutor(2) as executor:
        shared_out = map_draws(numbered, SHARED, indices, executor=executor)
    assert found["number"].tolist() == list(indices)
    np.testing.assert_array_equal(found["noise"], shared_out["noise"])
    with our_modes():
        last = SHARED[1] * float(jax.random.uniform(draw_key(SHARED[0], 0, indices[-1])))
    np.testing.assert_array_equal(found["noise"][-1], last)


def test_results_too_large_for_one_batch_are_traced_once_and_come_back_whole(monkeypatch):
    monkeypatch.setattr(draws, "_BATCH_BYTES", 3 * 24)
    found = map_draws(numbered, SHARED, range(200), power=2)
    np.testing.assert_array_equal(found["number"], np.arange(200) ** 2)
    assert TRACED.count(2) == 1


def sleepy(_, index):
    return jax.pure_callback(lambda: time.sleep(0.02) or np.int32(0), jnp.int32(0)) + index


def test_ctrl_c_stops_a_long_map_promptly():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    map_draws(sleepy, (), range(1))
    before, start = threading.active_count(), time.monotonic()
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        map_draws(sleepy, (), range(100_000))
    while threading.active_count() > before and time.monotonic() < start + 10:
        time.sleep(0.05)
    assert time.monotonic() < start + 10


def test_batches_are_sized_to_the_devices_memory(monkeypatch):
    assert device_width(1) == (1 if jax.default_backend() == "cpu" else 64)
    stats = {"bytes_limit": 9 * 10**7, "bytes_in_use": 5 * 10**7}
    device = SimpleNamespace(memory_stats=lambda: stats, device_kind="small GPU")
    monkeypatch.setattr(draws, "_device", lambda: device)
    monkeypatch.setattr(draws, "threads", lambda: 2)
    assert [device_width(size) for size in (1, 10**6, 10**9)] == [64, 16, 1]
    with pytest.raises(InputError, match="free on the small GPU"):
        map_draws(numbered, np.zeros(10**7), range(1))
