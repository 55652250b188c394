"""From shortfalls to the guarded distribution of C, verdicts, the PAC errors and their checks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import bdtr

from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.wording import figure
from bayes_irl.results.record import Settings
from bayes_irl.rewards.problem import in_units, least_noncompatibility, most_noncompatibility
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import PerDraw, PerReward, Span, high_quantile, low_quantile

_OUTER = 0.25  # the share of the guarded distribution that the floors give, and the ceilings too
_NOTABLE = 0.1  # a difference in C below this share of C, or of the threshold, is not reported
_AGREEMENT_TAIL = 0.005


def vacuous(rewards: int | tuple[()] = ()) -> Span:
    """The range that any shortfall lies in: for each of so many rewards, or one for all."""
    return Span(np.zeros(rewards), np.full(rewards, np.inf))


@dataclass(frozen=True, eq=False, kw_only=True)
class Shortfalls:
    """Every estimate of the shortfall, in the scale that was asked for. None is negative."""

    estimate: PerReward
    drawn: PerDraw
    cases: Span  # in each draw, over the uncovered pairs' dynamics
    guard: Span  # floors and ceilings, in some of the draws
    caty: Span
    # Ranges for the true least and the true greatest shortfall over those dynamics.
    certified_least: Span = field(default_factory=vacuous)
    certified_most: Span = field(default_factory=vacuous)

    def proved(self, least: Span, most: Span) -> "Shortfalls":
        return replace(self, certified_least=least, certified_most=most)

    @property
    def certified(self) -> Span:
        return Span(self.certified_least.least, self.certified_most.most)


def noncompatibility_of(shortfall: np.ndarray, settings: Settings) -> np.ndarray:
    return least_noncompatibility(shortfall, shortfall, settings.suboptimality)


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


def quoted(found: Shortfalls, settings: Settings) -> dict[str, PerReward]:
    """The table's `estimate`, `lower` and `upper`."""
    lower, upper = settled_interval(found.guard, settings)
    estimate = np.clip(noncompatibility_of(found.estimate, settings), lower, upper)
    return {"estimate": estimate, "lower": lower, "upper": upper}


def drawn_noncompatibility(found: Shortfalls, settings: Settings) -> dict[str, PerDraw]:
    best, worst = noncompatibility_span(found.cases, settings)
    return {"plain": noncompatibility_of(found.drawn, settings), "best": best, "worst": worst}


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
    order = shuffled[np.argsort(plain[shuffled], axis=0, kind="stable")]
    drawn = np.empty_like(plain)
    np.put_along_axis(drawn, order, guarded_quantiles(guard, table, settings, len(plain)), axis=0)
    return drawn


def p_smaller(one: np.ndarray, other: np.ndarray) -> Float[np.ndarray, "*reward"]:
    """The share of the draws in which `one` is the smaller. Ties count half."""
    return np.where(np.isclose(one, other, rtol=1e-9, atol=0), 0.5, one < other).mean(axis=0)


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
    figures, caty = quoted(found, settings), noncompatibility_span(found.caty, settings)
    certified = noncompatibility_span(found.certified, settings)
    posterior = np.median(drawn["plain"], axis=0)
    guarded = guarded_quantiles(found.guard, figures, settings, len(found.drawn))
    columns = {
        "verdict": verdicts(Span(figures["lower"], figures["upper"]), threshold),
        **figures,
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


def epsilon_posterior(caty: Span, cases: Span, guard: Span, delta: float) -> float:
    """How wrong CATY's best and worst may be, for any reward, in all but δ of the guarded draws.

    C moves no more than the shortfalls do, so their errors bound its own.
    """
    stride = -(-len(cases.least) // len(guard.least))
    doubts = [
        difference(caty.least, cases.least[::stride]),
        difference(caty.most, cases.most[::stride]),
        difference(caty.least, np.minimum(guard.least, caty.least)),
        difference(caty.most, np.maximum(guard.most, caty.most)),
    ]
    return float(high_quantile(np.max(doubts, axis=(0, 2)), delta))


def epsilons(found: Shortfalls, settings: Settings) -> tuple[float, float]:
    """`epsilon_posterior`, and `epsilon_caty`, which is the same by the certificate."""
    ranges = zip(found.caty, (found.certified_least, found.certified_most), strict=True)
    certain = np.max([difference(estimate, end) for estimate, span in ranges for end in span])
    return epsilon_posterior(found.caty, found.cases, found.guard, settings.delta), float(certain)


def notable(size: PerReward, settings: Settings) -> PerReward:
    return _NOTABLE * np.maximum(np.where(np.isfinite(size), size, 0), settings.threshold)


def check_agreement(found: Shortfalls, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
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


def check_monte_carlo(guard: Span, table: pd.DataFrame, settings: Settings) -> Iterator[Check]:
    """Whether the verdict holds with each end moved as far as another seed might move it."""
    tail, threshold, draws = settings.tail, settings.threshold, len(guard.least)
    wide, narrow = (seed_interval(guard, settings, sign) for sign in (-1, 1))
    steady = verdicts(wide, threshold) == verdicts(narrow, threshold)
    fault = "An end lies so near the threshold that the seed would decide the verdict: raise draws."
    if tail * (draws + 1) < 1:
        steady = table["trivial"].to_numpy()
        fault = "There are too few draws for delta: raise draws."
    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    to_lower, to_upper = difference(lower, threshold), difference(upper, threshold)
    # The end whose range holds the threshold, or else the nearer one.
    upper_open = (narrow.most <= threshold) & (threshold < wide.most)
    lower_open = (wide.least <= threshold) & (threshold < narrow.least)
    nearer = np.where(upper_open != lower_open, upper_open, to_upper <= to_lower)
    end = np.where(nearer, upper, lower)
    low, high = np.where(nearer, [narrow.most, wide.most], [wide.least, narrow.least])
    for reward, numbers in enumerate(zip(end, low, high, strict=True)):
        yield make_check(reward, "monte carlo", steady[reward], *numbers, fault=fault)
