import itertools
from dataclasses import replace

import numpy as np
import pytest
import small
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import bayes_irl as birl
from bayes_irl.screening.cutting_planes import TOLERANCE, Probes, search

FAMILY = "(state == 0)*(action == 0) + a*(state == 1) + b*(action == 1)"
RANGES = {"a": (-3, 3), "b": (-2, 2)}
OPTIONS = {"threshold": 0.3, "horizon": small.HORIZON, "draws": 24}
LOG = small.simulated(3000)


def outlined(function, axes, threshold, margin=0):
    """`function` gives C and its gradient. The bound is C less a margin, linear in the point."""

    def probe(x):
        value, slope = function(x)
        return Probes(
            x, value - (margin * x).sum(axis=1), value, value, slope, 1 + 0 * value, 0 * x
        )

    *_, (probes, untried) = itertools.islice(search(probe, axes, threshold), 30)
    assert not len(untried)
    return probes


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([0, 0.1]))
def test_the_search_finds_the_ends_of_a_polytope(seed, axes, tilt):
    rng = np.random.default_rng(seed)
    normal, centre = rng.normal(size=(6 * axes, axes)), rng.uniform(0.3, 0.7, axes)
    normal -= normal.mean(axis=0)  # so that the least value is at the centre
    margin = tilt * rng.random(axes)

    def function(x):
        planes = (x - centre) @ normal.T
        return 1 + planes.max(axis=1), normal[planes.argmax(axis=1)]

    probes, sides = outlined(function, axes, 1.2, margin), np.vstack([np.eye(axes), -np.eye(axes)])
    true = [linprog(d, normal - margin, 0.2 + normal @ centre, bounds=(0, 1)).x for d in sides]
    for end in np.min, np.max:
        missed = abs(end(probes.survivors(1.2), axis=0) - end(true, axis=0))
        assert (missed < 2 * TOLERANCE * np.ptp(true, axis=0)).all()
    assert probes.estimate[probes.best(1.2)] < 1.02


def test_a_tiny_set_is_outlined_as_finely_as_a_large_one():
    def distance(x):
        length = np.linalg.norm(x - 0.37, axis=1)
        return length, (x - 0.37) / length.clip(1e-12)[:, None]

    survivors = outlined(distance, 2, 0.001).survivors(0.001)
    np.testing.assert_allclose(np.ptp(survivors, axis=0), 0.002, rtol=2 * TOLERANCE)


@pytest.mark.parametrize("scale", ["absolute", "relative"])
def test_the_set_agrees_with_a_dense_grid_of_screens(scale):
    options = OPTIONS | {"scale": scale}
    found = birl.compatible_set(LOG, FAMILY, parameters=RANGES, **options)
    axes = {name: np.linspace(*ends, 31) for name, ends in RANGES.items()}
    table = birl.screen(LOG, birl.reward_grid(FAMILY, **axes), **options).table
    cells, step = np.array([*itertools.product(*axes.values())]), np.ptp([*RANGES.values()], 1) / 30
    kept = cells[table["verdict"] != "incompatible"]
    assert 10 < len(kept) < len(cells) / 2
    beyond = kept.min(axis=0) - found.table["lower"], found.table["upper"] - kept.max(axis=0)
    assert (beyond / step > -0.5).all()
    assert (beyond / step < 2).all()  # a grid misses a sharp corner
    assert (abs(found.table["best"] - cells[table["posterior"].argmin()]) < 2 * step).all()
    assert "not ruled out at threshold 0.3" in str(found)
    (polygon,) = found.plot("b", "a").axes[0].patches
    assert polygon.get_path().contains_points(kept[:, ::-1]).mean() > 0.85
    with pytest.raises(birl.InputError, match="x='c' is not known"):
        found.plot("c")


def test_a_family_that_is_ruled_out_everywhere_still_has_a_best():
    found = birl.compatible_set(LOG, FAMILY, parameters=RANGES | {"b": (3, 5)}, **OPTIONS)
    assert found.table[["lower", "upper"]].isna().all(axis=None)
    assert found.table.loc["b", "best"] == 3
    assert str(found).startswith("Every setting in these ranges is ruled out")
    assert found.plot().axes
    assert "<table>" in found._repr_html_()
    with pytest.raises(birl.InputError, match="for two parameters"):
        replace(found, table=found.table[:1]).plot(y="a")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": "a*(state == 1) + b*action"}, "tie at a=0, b=0.*Fix one weight"),
        ({"reward": "(a - 1)*state + b + 5"}, "tie at a=1, b=.*Fix one weight"),
        ({"reward": "action + a*b*state"}, "not linear"),
        ({"parameters": {"a": (0, 1), "bb": (0, 1)}}, "no parameter 'bb'. Did you mean 'b'"),
        ({"parameters": {"a": (0, 1)}}, "no column 'b'"),
        ({"parameters": RANGES | {"state": (0, 1)}}, "also a column"),
        ({"parameters": ["a", "b"]}, "map each name to a range"),
        ({"parameters": RANGES | {"a": (1, 1)}}, "range of 'a'"),
        ({"parameters": RANGES | {"a": (0, np.inf)}}, "range of 'a'"),
        ({"reward": {"r": FAMILY}}, "write a formula"),
        ({"suboptimality": (1, 2)}, "cuts a hole"),
        ({"scale": "relative", "threshold": 1}, "accepts random play"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(birl.InputError, match=message):
        birl.compatible_set(LOG, **{"reward": FAMILY, "parameters": RANGES} | OPTIONS | changes)
