"""One verdict from several environments or experts (Lazzati et al. 2025, section 7).

A reward's C is the largest of its Cs. Each of N results is read at δ / N, so that all their
intervals hold together, and then so does the interval from the largest ends.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.arviz_data import CHAINS, by_chain
from bayes_irl._util.checks import Check
from bayes_irl._util.errors import InputError
from bayes_irl.results.record import Record, Settings, record_of
from bayes_irl.results.result import Result, Source, assemble, source_of
from bayes_irl.results.verdicts import (
    Shortfalls,
    epsilon_posterior,
    epsilons,
    guarded_interval,
    noncompatibility_span,
    reward_coordinate,
    vacuous,
)
from bayes_irl.rewards.problem import Entropy
from bayes_irl.uncertainty.intervals import PerDraw, Span

_RECHECKED = ("monte carlo", "agreement")  # about the table's numbers, and so made afresh
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class _Part:
    """One result, with its rewards in the common order."""

    name: str
    record: Record
    source: Source | None
    order: np.ndarray
    delta: float  # its share

    def column(self, name: str) -> np.ndarray:
        return self.record.tree["table"][name].to_numpy()[self.order]

    def drawn(self, name: str) -> PerDraw:
        draws = self.record.tree["posterior"][name].to_numpy()
        return draws.reshape(-1, draws.shape[-1])[:, self.order]

    @cached_property
    def guard(self) -> Span:
        stored = self.record.tree["guard"]
        return Span(*(stored[end].to_numpy()[:, self.order] for end in ("floor", "ceiling")))

    def interval(self, delta: Any) -> Span:
        settings = self.record.settings
        tail = np.minimum(delta, 0.5) * (settings.tail / settings.delta)
        return guarded_interval(self.guard, settings, tail)

    @cached_property
    def certificate(self) -> tuple[Span, float] | None:
        """The certified bounds and `epsilon_caty` at its share of δ, where they can be had."""
        settings = self.record.settings
        if self.source is not None:
            found = self.source.certified(self.delta)
            least, most = noncompatibility_span(found.certified, settings)
            return Span(least[self.order], most[self.order]), epsilons(found, settings)[1]
        if settings.delta > self.delta * _ROUNDING:
            return None
        bounds = Span(self.column("certified_lower"), self.column("certified_upper"))
        return bounds, self.record.epsilons[1]

    @property
    def caty(self) -> Span:
        return Span(self.column("caty_best"), self.column("caty_worst"))

    @property
    def epsilon(self) -> float:
        """`epsilon_posterior` at its share of δ."""
        cases = Span(self.drawn("best"), self.drawn("worst"))
        guard = noncompatibility_span(self.guard, self.record.settings)
        return epsilon_posterior(self.caty, cases, guard, self.delta)

    def sentences(self, reward: int) -> list[str]:
        stale = {check.message for check in self.record.checks if check.check in _RECHECKED}
        return [text for text in self.record.notes[self.order[reward]] if text not in stale]


def _named(results: Any) -> dict[str, Result]:
    if isinstance(results, Sequence) and not isinstance(results, str | range):
        results = {f"result {number}": result for number, result in enumerate(results, 1)}
    if not isinstance(results, Mapping) or len(results) < 2:
        raise InputError('combine takes two or more results: combine({"dry": one, "wet": other}).')
    for name, result in results.items():
        if not isinstance(result, Result):
            raise InputError(f"{name!r} is a {type(result).__name__}. Give what screen returns.")
    named = {str(name): result for name, result in results.items()}
    if len(named) < len(results):
        raise InputError("Two results have names that read alike. Rename one.")
    return named


def _common(results: dict[str, Result], setting: str, mend: str) -> Any:
    values = {name: getattr(result.settings, setting) for name, result in results.items()}
    kinds = {"entropy" if isinstance(value, Entropy) else value for value in values.values()}
    if len(kinds) > 1:
        listed = ", ".join(f"{value!r} in {name}" for name, value in values.items())
        raise InputError(f"The results differ in {setting}: {listed}. {mend}")
    return next(iter(values.values()))


def _part(name: str, result: Result, names: pd.Index, delta: float) -> _Part:
    record = record_of(result)
    own, wanted = (pd.Index(reward_coordinate(index)) for index in (record.names, names))
    if len(odd := own.symmetric_difference(wanted)):
        raise InputError(
            f"Reward {odd[0]!r} is in only one of {name} and the first result. Screen the same "
            "rewards, under the same names, in each."
        )
    return _Part(name, record, source_of(result), own.get_indexer(wanted), delta)


def _largest(spans: Iterator[Span]) -> Span:
    return Span(*np.max(list(spans), axis=0))


def _guard(parts: list[_Part], draws: int, delta: float) -> Span:
    """Ends at a ladder of levels, so that their δ quantile is the interval with δ shared out.

    The largest of several *draws* of the floor would be too high, as any noisy maximum is. The
    ladder has as many rungs as the parts' draws can resolve, and is spaced like a guard's draws.
    """
    resolved = min(
        (len(part.guard.least) + 1) * part.record.settings.tail / part.record.settings.delta
        for part in parts
    )
    if resolved * _ROUNDING < len(parts) / delta:
        raise InputError(
            f"Each of these {len(parts):,} results must be read at delta={delta / len(parts):.3g}, "
            "and one has too few draws for that. Screen each with that delta and at least "
            f"{math.ceil(3 * len(parts) / delta):,} draws, and give combine delta={delta:g}."
        )
    stride = -(-draws // max(int(resolved / len(parts)) - 1, 1))
    rungs = len(range(0, draws, stride))
    step = delta / len(parts) / max(int(delta * (rungs + 1)), 1)
    levels = step * np.arange(1, rungs + 1) * _ROUNDING
    return _largest(part.interval(levels) for part in parts)


def _paired(parts: list[_Part], name: str, draws: int) -> np.ndarray:
    """(part, draw, reward). Results of one seed share random numbers, so they are staggered."""
    every = [part.drawn(name) for part in parts]
    return np.stack(
        [
            np.roll(own[np.arange(draws) * len(own) // draws], i * draws // CHAINS + i // CHAINS, 0)
            for i, own in enumerate(every)
        ]
    )


def _worded(parts: list[_Part], reward: int) -> dict[str, str]:
    """Each part's sentences on a reward. One that not all parts say begins with those that do."""
    said: dict[str, list[str]] = {}
    for part in parts:
        for sentence in part.sentences(reward):
            said.setdefault(sentence, []).append(part.name)
    return {
        sentence: sentence if len(names) == len(parts) else f"In {', '.join(names)}: {sentence}"
        for sentence, names in said.items()
    }


def _checks(parts: list[_Part], worded: list[dict[str, str]]) -> Iterator[Check]:
    for part in parts:
        position = np.argsort(part.order)
        for check in part.record.checks:
            if check.check not in _RECHECKED:
                reward = None if check.reward is None else int(position[check.reward])
                message = worded[reward or 0].get(check.message, "")
                name = f"{check.check} in {part.name}"
                yield check._replace(reward=reward, check=name, message=message)


def _remarks(
    parts: list[_Part], worded: list[dict[str, str]], settings: Settings
) -> Iterator[tuple]:
    rewards = np.arange(len(worded))
    lower = np.stack([part.interval(part.delta * _ROUNDING).least for part in parts])
    about: dict[str, list[int]] = {}
    for reward, sentences in enumerate(worded):
        fails = [parts[at].name for at in np.flatnonzero(lower[:, reward] > settings.threshold)]
        verdict = [f"It is incompatible in: {', '.join(fails)}."] if fails else []
        for sentence in (*verdict, *sentences.values()):
            about.setdefault(sentence, []).append(reward)
    yield from ((sentence, np.isin(rewards, some)) for sentence, some in about.items())
    if missing := [part.name for part in parts if part.certificate is None]:
        sentence = (
            f"The certificate of {', '.join(missing)} cannot be recomputed without the logs, so "
            f"certified_upper is inf. Screen with delta={parts[0].delta:g}, or combine the results "
            "that screen has just made."
        )
        yield sentence, True
    for name in ("horizon", "discount", "suboptimality", "uncovered", "objective"):
        own = {part.name: getattr(part.record.settings, name) for part in parts}
        if set(own.values()) != {getattr(settings, name)}:
            listed = ", ".join(f"{value} in {where}" for where, value in own.items())
            yield f"Each C was found with its own {name}: {listed}.", True


def _about(parts: list[_Part]) -> dict[str, Any]:
    about: dict[str, Any] = {}
    for key in ("expert", "behavior", "model"):
        texts = {part.name: part.record.about.get(key) for part in parts}
        if listed := "; ".join(f"{name}: {text}" for name, text in texts.items() if text):
            about[key] = listed
    first, *others = (part.record.about.get("rewards", {}) for part in parts)
    shared = {key: text for key, text in first.items() if all(o.get(key) == text for o in others)}
    return about | {"rewards": shared}


def _groups(
    parts: list[_Part], names: pd.Index, drawn: np.ndarray
) -> Iterator[tuple[str, xr.Dataset]]:
    coords = {"environment": np.array([part.name for part in parts], object)}
    each = {"by_environment": (("environment", "reward"), drawn.swapaxes(0, 1))}
    yield "posterior", by_chain(dict(each), coords | {"reward": reward_coordinate(names)})
    if "parameters" in (first := parts[0].record.tree).children:
        yield "parameters", first["parameters"].to_dataset()


def combine(
    results: Mapping[str, Result] | Sequence[Result],
    *,
    threshold: float | None = None,
    delta: float | None = None,
) -> Result:
    """Judge each reward by its largest C over several environments or experts.

    Args:
        results: Screens of the same rewards, fresh or loaded, by name or in a list.
        threshold: By default, the one that the results share.
        delta: The probability of error for all the results together. By default, their own.
    """
    named = _named(results)
    for setting in ("scale", "objective"):
        _common(named, setting, "Screen them alike, so that their Cs can be compared.")
    if threshold is None:
        threshold = _common(named, "threshold", "Give threshold=.")
    if delta is None:
        delta = _common(named, "delta", "Give delta=.")
    first = next(iter(named.values()))
    settings = replace(
        first.settings,
        threshold=threshold,
        delta=delta,
        draws=min(result.settings.draws for result in named.values()),
        suboptimality=(0, 0),  # the parts' Cs have allowed for theirs
    )
    names, share = record_of(first).names, settings.delta / len(named)
    parts = [_part(name, one, names, share) for name, one in named.items()]
    drawn, best, worst, optimal, expert = (
        _paired(parts, name, settings.draws)
        for name in ("plain", "best", "worst", "optimal_return", "expert_return")
    )
    certificates = [part.certificate or (vacuous(len(names)), np.inf) for part in parts]
    certified = _largest(bounds for bounds, _ in certificates)
    found = Shortfalls(
        estimate=np.max([part.column("estimate") for part in parts], axis=0),
        drawn=drawn.max(axis=0),
        cases=Span(best.max(axis=0), worst.max(axis=0)),
        guard=_guard(parts, settings.draws, settings.delta),
        caty=_largest(part.caty for part in parts),
        certified_least=certified,
        certified_most=certified,
    )
    worded = [_worded(parts, reward) for reward in range(len(names))]
    binding, mostly = drawn.argmax(axis=0)[None], np.median(drawn, axis=1).argmax(axis=0)[None]
    # The largest estimate errs by no more than the worst of the parts' does.
    errors = max(part.epsilon for part in parts), max(e for _, e in certificates)
    return assemble(
        names,
        found,
        settings,
        unit=np.take_along_axis(np.stack([part.column("unit") for part in parts]), mostly, 0)[0],
        trivial=np.logical_and.reduce([part.column("trivial") for part in parts]),
        optimal_return=np.take_along_axis(optimal, binding, 0)[0],
        expert_return=np.take_along_axis(expert, binding, 0)[0],
        about=_about(parts),
        remarks=list(_remarks(parts, worded, settings)),
        checks=list(_checks(parts, worded)),
        groups=list(_groups(parts, names, drawn)),
        errors=errors,
    )
