"""From shortfalls to the guarded distribution of C, verdicts, PAC thresholds and their checks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float
from scipy.special import bdtr

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.wording import figure
from bayes_irl.results.record import Settings
from bayes_irl.rewards.problem import in_units, least_noncompatibility, most_noncompatibility
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import PerDraw, PerReward, Span, high_quantile, low_quantile

_OUTER = 0.25  # the share of the guarded distribution that the floors give, and the ceilings too


@dataclass(frozen=True, eq=False, kw_only=True)
class Shortfalls:
    """Every estimate of the shortfall, in the scale that was asked for. None is negative."""

    drawn: PerDraw
    cases: Span  # in each draw, over the uncovered pairs' dynamics
    guard: Span  # floors and ceilings, in some of the draws
    caty: Span
    certified_least: Span  # a range for the true least shortfall over the uncovered dynamics
    certified_most: Span  # and one for the true greatest
    estimate: PerReward | None = None  # by default, `between` the floors and the draws


def vacuous(rewards: int) -> Span:
    """The range that always holds."""
    return Span(np.zeros(rewards), np.full(rewards, np.inf))


def noncompatibility_span(shortfall: Span, settings: Settings) -> Span:
    allowed = settings.suboptimality
    return Span(
        least_noncompatibility(*shortfall, allowed), most_noncompatibility(*shortfall, allowed)
    )


def guarded_interval(guard: Span, settings: Settings, tail: Any = None) -> Span:
    """`lower` and `upper` for C; or for an array of tails, a row of each."""
    tail = settings.tail if tail is None else tail
    floor, ceiling = low_quantile(guard.least, tail), high_quantile(guard.most, tail)
    # Ends that cross cannot both be right, so the interval then takes in both.
    return noncompatibility_span(
        Span(np.minimum(floor, ceiling), np.maximum(floor, ceiling)), settings
    )


def verdicts(interval: Span, threshold: float) -> np.ndarray:
    decided = [interval.most <= threshold, interval.least > threshold]
    return np.select(decided, ["compatible", "incompatible"], "undecided")


def kinds(table: pd.DataFrame) -> pd.Series:
    """Verdicts, with trivial rewards set apart: theirs is no finding."""
    return table["verdict"].mask(table["trivial"], "trivial")


def settled_interval(guard: Span, settings: Settings) -> Span:
    """`guarded_interval`, but `seed_interval`'s where another seed might undo its verdict."""
    plain, wide = guarded_interval(guard, settings), seed_interval(guard, settings, -1)
    steady = verdicts(plain, settings.threshold) == verdicts(wide, settings.threshold)
    return Span(*np.where(steady, plain, wide))


def seed_interval(guard: Span, settings: Settings, sign: int) -> Span:
    """Ends that lie outside (-1) or inside (1) those of endless draws, each for 95% of seeds."""
    draws = len(guard.least)
    rank = np.searchsorted(bdtr(np.arange(draws), draws, settings.tail), 0.5 + 0.45 * sign)
    return guarded_interval(guard, settings, min((rank + 1 + sign / 2) / (draws + 1), 0.5))


def between(floor: PerDraw, drawn: PerDraw) -> PerReward:
    """An estimate from floors, which err low, and from plain draws, which err high."""
    return (np.median(floor, axis=0) + np.median(drawn, axis=0)) / 2


def drawn_noncompatibility(found: Shortfalls, settings: Settings) -> dict[str, PerDraw]:
    best, worst = noncompatibility_span(found.cases, settings)
    plain = least_noncompatibility(found.drawn, found.drawn, settings.suboptimality)
    return {"plain": plain, "best": best, "worst": worst}


def guarded_quantiles(guard: Span, table: Any, settings: Settings, draws: int) -> PerDraw:
    """The guarded distribution of C, as sorted draws. docs/method.md has the equations.

    Its median is the `table`'s estimate, and its δ and 1 - δ quantiles are lower and upper.
    """
    lower, estimate, upper = (np.asarray(table[name]) for name in ("lower", "estimate", "upper"))
    rank, at = np.arange(draws // 2), settings.delta * (draws - 1)
    level, outer = (rank + 1) / (draws + 1), max(_OUTER, settings.delta)
    tails = np.minimum(level, outer) * settings.tail / settings.delta
    low, high = guarded_interval(guard, settings, tails)
    inward = np.interp(rank, [min(outer * draws, rank[-1] - 1), rank[-1]], [0, 1])[:, None]

    def half(ends: PerDraw, end: PerReward, sign: int) -> PerDraw:
        """From the extreme to the median. The two draws around the δ quantile are the `end`."""
        ends, end, middle = sign * ends, sign * end, sign * estimate
        with np.errstate(invalid="ignore"):
            line = (1 - inward) * ends + inward * middle
        line = np.select([inward == 0, inward == 1], [ends, middle], line)
        least = np.where((rank >= np.floor(at))[:, None], end, -np.inf)
        most = np.where((rank <= np.ceil(at))[:, None], end, middle)
        return sign * np.sort(np.clip(line, least, most), axis=0)

    return np.concatenate([half(low, lower, 1), half(high, upper, -1)[::-1]])


def guarded_draws(guard: Span, table: Any, settings: Settings, plain: PerDraw) -> PerDraw:
    """`guarded_quantiles` in the order of the `plain` draws, which pairs them across rewards."""
    shuffled = generator(0, Stream.GUARD).permutation(len(plain))  # ties fall alike for all
    order, drawn = (
        shuffled[np.argsort(plain[shuffled], axis=0, kind="stable")],
        np.empty_like(plain),
    )
    np.put_along_axis(drawn, order, guarded_quantiles(guard, table, settings, len(plain)), axis=0)
    return drawn


def p_smaller(one: np.ndarray, other: np.ndarray) -> Float[np.ndarray, "*reward"]:
    """The share of the draws in which `one` is the smaller. Ties count half."""
    return np.where(np.isclose(one, other, rtol=1e-9, atol=0), 0.5, one < other).mean(axis=0)


def posterior_group(names: pd.Index, drawn: dict[str, PerDraw]) -> xr.Dataset:
    variables = {name: (("reward",), values) for name, values in drawn.items()}
    return by_chain(dict(variables), {"reward": reward_coordinate(names)})


def reward_coordinate(names: pd.Index) -> np.ndarray:
    return np.array([str(name) for name in names], object)


def make_table(
    names: pd.Index,
    found: Shortfalls,
    settings: Settings,
    *,
    unit: PerReward,
    trivial: Bool[np.ndarray, " reward"],
) -> pd.DataFrame:
    """The result's table, less its notes."""
    drawn, threshold = drawn_noncompatibility(found, settings), settings.threshold
    interval, caty = (
        settled_interval(found.guard, settings),
        noncompatibility_span(found.caty, settings),
    )
    certified = noncompatibility_span(
        Span(found.certified_least.least, found.certified_most.most), settings
    )
    posterior = np.median(drawn["plain"], axis=0)
    estimate = between(found.guard.least, found.drawn) if found.estimate is None else found.estimate
    estimate = least_noncompatibility(estimate, estimate, settings.suboptimality)
    quoted = dict(estimate=np.clip(estimate, *interval), lower=interval.least, upper=interval.most)
    guarded = guarded_quantiles(found.guard, quoted, settings, len(found.drawn))
    columns = {
        "verdict": verdicts(interval, threshold),
        **quoted,
        "posterior": posterior,
        "posterior_best": np.median(drawn["best"], axis=0),
        "posterior_worst": np.median(drawn["worst"], axis=0),
        "p_compatible": (guarded <= threshold).mean(axis=0),
        "caty_best": caty.least,
        "caty_worst": caty.most,
        "caty_best_ok": caty.least <= threshold,
        "caty_worst_ok": caty.most <= threshold,
        "certified_lower": certified.least,
        "certified_upper": certified.most,
        "unit": unit,
        "relative": posterior if settings.scale == "relative" else in_units(posterior, unit),
        "trivial": trivial,
    }
    return pd.DataFrame(columns, index=names)


def difference(one: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    """|one - other|, where equal infinities are no distance apart."""
    with np.errstate(invalid="ignore"):
        return np.where(one == other, 0, abs(one - other))


def pac_errors(found: Shortfalls, settings: Settings) -> tuple[PerDraw, PerReward]:
    """How wrong CATY's best and worst may be: in each guarded draw, and by the certificate.

    C moves no more than the shortfalls do, so their errors bound its own.
    """
    floor, ceiling = found.guard
    stride = -(-len(found.drawn) // len(floor))
    least, most = (case[::stride] for case in found.cases)
    doubts = [
        difference(found.caty.least, least),
        difference(found.caty.most, most),
        difference(found.caty.least, np.minimum(floor, found.caty.least)),
        difference(found.caty.most, np.maximum(ceiling, found.caty.most)),
    ]
    ranges = zip(found.caty, (found.certified_least, found.certified_most), strict=True)
    certain = [difference(estimate, end) for estimate, span in ranges for end in span]
    return np.max(doubts, axis=0), np.max(certain, axis=0)


def make_pac(
    table: pd.DataFrame, epsilon_posterior: float, epsilon_caty: float, threshold: float
) -> pd.Series:
    """Each ε, its thresholds Δ ∓ ε, and the rewards that they accept (Lazzati et al. 2025, 5.2).

    The strict threshold accepts no incompatible reward; the lenient one rejects no compatible one.
    """
    entries: dict[str, object] = {}
    for kind, epsilon in (("posterior", epsilon_posterior), ("caty", epsilon_caty)):
        strict, lenient = threshold - epsilon, threshold + epsilon
        entries |= {
            f"epsilon_{kind}": float(epsilon),
            f"strict_{kind}": float(strict),
            f"lenient_{kind}": float(lenient),
            f"accepted_strict_{kind}": table.index[table["caty_worst"] <= strict].tolist(),
            f"accepted_lenient_{kind}": table.index[table["caty_best"] <= lenient].tolist(),
        }
    return pd.Series(entries, name="pac")


def epsilons(found: Shortfalls, settings: Settings) -> tuple[float, float]:
    """`epsilon_posterior` and `epsilon_caty`."""
    doubts, certain = pac_errors(found, settings)
    return float(high_quantile(doubts.max(axis=1), settings.delta)), float(certain.max())


_NOTABLE = 0.1  # a difference in C below this share of C, or of the threshold, is not reported
_AGREEMENT_TAIL = 0.005


def notable(size: PerReward, settings: Settings) -> PerReward:
    return _NOTABLE * np.maximum(np.where(np.isfinite(size), size, 0), settings.threshold)


def check_estimates(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    yield from _agreement(found, table, settings)
    yield from _monte_carlo(found, table, settings)


def _agreement(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether CATY's best-to-worst range meets the posterior's."""
    drawn = drawn_noncompatibility(found, settings)
    low = low_quantile(drawn["best"], _AGREEMENT_TAIL)
    high = high_quantile(drawn["worst"], _AGREEMENT_TAIL)
    nearest = np.clip(table["posterior"], table["caty_best"], table["caty_worst"]).to_numpy()
    apart = difference(nearest, np.clip(nearest, low, high)) > notable(nearest, settings)
    for reward, posterior in enumerate(table["posterior"]):
        fault = (
            f"CATY's figure, {figure(nearest[reward])}, and the posterior's, "
            f"{figure(posterior)}, disagree by more than their spread: go by lower and upper."
        )
        numbers = nearest[reward], low[reward], high[reward]
        yield make_check(reward, "agreement", not apart[reward], *numbers, fault=fault)


def _monte_carlo(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether the verdict holds with each end moved as far as another seed might move it."""
    tail, threshold, draws = settings.tail, settings.threshold, len(found.guard.least)
    wide, narrow = (seed_interval(found.guard, settings, sign) for sign in (-1, 1))
    steady = verdicts(wide, threshold) == verdicts(narrow, threshold)
    fault = "An end lies so near the threshold that the seed would decide the verdict: raise draws."
    if tail * (draws + 1) < 1:
        steady, fault = (
            table["trivial"].to_numpy(),
            "There are too few draws for delta: raise draws.",
        )
    to_upper, to_lower = (
        difference(table[end].to_numpy(), threshold) for end in ("upper", "lower")
    )
    # The end whose range holds the threshold, or else the nearer one.
    upper_open = (narrow.most <= threshold) & (threshold < wide.most)
    lower_open = (wide.least <= threshold) & (threshold < narrow.least)
    nearer = np.where(upper_open != lower_open, upper_open, to_upper <= to_lower)
    end = np.where(nearer, table["upper"], table["lower"])
    low, high = np.where(nearer, [narrow.most, wide.most], [wide.least, narrow.least])
    for reward, numbers in enumerate(zip(end, low, high, strict=True)):
        yield make_check(reward, "monte carlo", steady[reward], *numbers, fault=fault)
