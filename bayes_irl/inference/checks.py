"""Reasons to doubt a fit. docs/checks.md gives their rules.

For the choices, decisions are binned by each column, the stage, the group and the predicted
probability. In a bin of n decisions, an action's count is compared with a binomial of the mean
predicted probability. First n is divided by a design effect, for residuals that go together within
a cluster.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import stats

from bayes_irl._util.checks import Check, within
from bayes_irl._util.compiled import our_modes
from bayes_irl._util.wording import figure
from bayes_irl.choice.situations import OFFERED
from bayes_irl.dynamics.model import model_of
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.identification import listed
from bayes_irl.inference.maximum import NOISY
from bayes_irl.inference.populations import planned
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.inference.summary import unsettled
from bayes_irl.results.estimation import PREDICTED
from bayes_irl.uncertainty.clusters import NEIGHBOURS_LEVEL

_SAY_MORE = "Say more about the dynamics with model=, or add a behavior= log."
_BINS = 10
_PROBABILITY_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99])
_LEAST_P = 0.01
_FEW_CLUSTERS = 9
_MOST_DECISIONS = 100_000  # that the checks of the choices look at
_LEAST_CORRELATION = 0.05


def fit_checks(analysis: Analysis) -> Iterator[Check]:
    fault = "The search for the maximum did not converge, so mle and se may be wrong."
    yield within("maximum", analysis.estimate.converged, 1, 1, fault=fault)
    if analysis.spec.draws:
        yield from analysis.draws.checks
    yield from _cluster_checks(analysis)
    if analysis.problem.units.kind not in ("cluster", "group"):
        yield _neighbours_check(analysis)
    if not analysis.spec.vary and analysis.score_variance.size:
        yield _alike_check(analysis)
    if analysis.spec.vary:
        yield _settled_check(analysis)
    if analysis.spec.types > 1:
        yield _types_check(analysis)
    if analysis.spec.normal:
        yield _interpolation_check(analysis)
    if analysis.problem.uses_dynamics:
        yield from _dynamics_checks(analysis)
    if analysis.problem.agent.outlook is not None:
        yield from _fresh_checks(analysis.problem)


def monte_carlo_check(theta: Float[np.ndarray, "draw parameter"], delta: float) -> Check:
    """The largest standard error of an interval's end over seeds, as a share of the interval."""
    step = np.sqrt(delta * (1 - delta) / len(theta))
    levels = np.clip([delta - step, delta + step, 1 - delta - step, 1 - delta + step], 0, 1)
    ends = np.quantile(theta, levels, axis=0)
    errors = np.maximum(ends[1] - ends[0], ends[3] - ends[2]) / 2
    error = np.max(errors / (ends[3] - ends[0] + 1e-300))
    fault = f"Another seed could move an interval's end by {error:.0%} of its width. Raise draws."
    return within("monte carlo error", error, 0, 0.25, fault=fault)


def _cluster_checks(analysis: Analysis) -> Iterator[Check]:
    problem, clusters = analysis.problem, analysis.clusters
    people, units = problem.people, problem.units
    if len(units.labels) != len(people.labels):
        finer = "stretches of time" if units.kind == "stretch" else "episodes"
        fault = (
            f"The log has too few {people.kind}s ({len(people.labels)}) to tell how they differ, "
            f"so the intervals take its {finer} for independent, and hold for these "
            f"{people.kind}s alone."
        )
        yield within("clusters", len(people.labels), _FEW_CLUSTERS, np.inf, fault=fault)
    elif len(clusters.leverage) == len(units.labels) and not analysis.by_nuts:
        fault = (
            f"The log's {len(units.labels):,} {units.kind}s weigh as {clusters.effective:.1f} of "
            "equal size. The intervals are wider to allow for that, and are rough."
        )
        yield within("clusters", clusters.effective, _FEW_CLUSTERS, np.inf, fault=fault)


def _neighbours_check(analysis: Analysis) -> Check:
    p_value, blocks = analysis.neighbours.p_value, len(analysis.clusters.leverage)
    fault = (
        "Choices depend on the past: neighbouring episodes are alike, as when the expert learns "
        f"or one person made several in a row. The intervals take {blocks:,} blocks of them as "
        "the clusters. If you know whose each is, say so with cluster=."
    )
    return within("independent episodes", p_value, NEIGHBOURS_LEVEL, 1, fault=fault)


def _alike_check(analysis: Analysis) -> Check:
    """The scores' largest standard deviation, against the most that chance would give."""
    root, freedom = analysis.score_variance, max(analysis.clusters.effective - 1, 1)
    largest = max(float(np.linalg.norm(root, 2)), 1)
    by_chance = 1 + (np.sqrt(root.shape[1]) + 2) / np.sqrt(freedom)
    fault = (
        "Episodes differ from each other more than one expert's would, so the intervals are up "
        f"to {largest:.1f} times as wide. The parameters describe an average expert; types= or "
        "vary= lets people differ."
    )
    return within("episodes alike", largest, 1, max(by_chance, 1.25), fault=fault)


def _settled_check(analysis: Analysis) -> Check:
    spec, found = analysis.spec, unsettled(analysis)
    of_type = "share", *spec.vary
    names = [f"the overall {spec.names[at]}" for at in np.flatnonzero(found.theta)]
    names += [f"type {kind}'s {of_type[at]}" for kind, at in np.argwhere(found.types)]
    names += [f"the spread of {spec.vary[at]}" for at in np.flatnonzero(found.sd)]
    fault = (
        f"The log does not settle {listed(names)}: the likelihood is flat there, as when some "
        "people never take an action, or each chooses only once. Figures that depend on that may "
        "be far too sure. Let people differ in fewer ways."
    )
    return within("differences settled", len(names), 0, 0, fault=fault)


def _types_check(analysis: Analysis) -> Check:
    """By Akaike's criterion."""
    count, best = analysis.spec.types, analysis.estimate
    fewer = analysis.with_types(count - 1)
    gain, extra = max(best.value - fewer.value, 0), len(best.point) - len(fewer.point)
    which = {2: "second type", 3: "third type"}.get(count, f"type beyond the first {count - 1}")
    fault = (
        f"The log shows no {which}: it gains {gain:.2f} in log-likelihood for {extra} more "
        f"parameters, so the types' own figures mean little. Use types={count - 1}."
    )
    return within("types", gain, extra, np.inf, fault=fault)


def _interpolation_check(analysis: Analysis) -> Check:
    """The error in the log-odds at the anchors, weighted to the centre and the logged choices."""
    surface, point = analysis.estimate[:2]
    model: Any = surface.model
    between, legal = model.population.between, model.situations.legal[..., 0]
    with our_modes():
        utilities = jax.device_get(planned(model, point, surface.kernel, surface.guesses)[0])
    terms = between.terms(between.centre + between.scale * between.anchors, np)
    error = np.tensordot(terms, model.population.coefficients(utilities, legal), 1) - utilities
    error = (error - (error * legal).sum(axis=1, keepdims=True) / legal.sum(axis=0)) ** 2
    central = np.exp(-(between.anchors**2).sum(axis=1) / 4)
    weight = central[:, None, None] * model.panel.totals(legal.shape[1])
    value = np.sqrt(np.average(error, weights=weight))
    fault = (
        f"The plans of people who differ are interpolated, and err by about {value:.2g} in the "
        "log-odds, so these figures may be wrong. Let fewer parameters vary, or use types=."
    )
    return within("interpolation", value, 0, 0.1, fault=fault)


def _dynamics_checks(analysis: Analysis) -> Iterator[Check]:
    problem, fitted = analysis.problem, analysis.problem.environment.fitted
    yield from fitted.checks
    if model_of(analysis.spec.model).default_rows:
        visits: Any = fitted.transitions.support_count
        unseen = visits.sum(axis=0).T[:, problem.situations.state[:, 0]] == 0
        share = (unseen & problem.situations.legal[..., 0]).any(axis=0)[problem.moment].mean()
        fault = (
            f"In {share:.0%} of the decisions, the logs never show where some legal action leads, "
            "so the prior guesses it. If you know the rules, give them with model=Dynamics(...); "
            "`bayes-irl inspect` drafts them."
        )
        yield within("uncovered", share, 0, 0.25, fault=fault)
    if analysis.estimate.surface.joint is not None:
        fault = (
            "This fit rests on where the actions lead, and the logs show that only roughly. So mle "
            f"and se may be far off: go by lower and upper. {_SAY_MORE}"
        )
        yield within("noise in the dynamics", analysis.maximum.noise.share, 0, NOISY, fault=fault)
    if (higher := analysis.maximum.set_aside) is not None:
        fault = (
            f"A higher maximum, of {higher:,.1f}, was set aside, because it feeds on dynamics that "
            f"the logs hardly show. {_SAY_MORE}"
        )
        gain = higher - analysis.maximum.estimate.value
        yield within("guessed dynamics", gain, 0, 0, fault=fault)


def _fresh_checks(problem: ChoiceProblem) -> Iterator[Check]:
    """A fresh covariate is unrelated to its last value, the last action and the state."""
    log, names = problem.log, problem.seen.changing
    later = np.flatnonzero(log.episode[1:] == log.episode[:-1])[:_MOST_DECISIONS] + 1
    for name in names if len(later) > 3 else ():
        ranks = np.array([pd.factorize(row, sort=True)[0] for row in problem.seen.columns[name]])
        pasts = {
            "its last value": ranks[:, later - 1],
            "the last action": log.action[later - 1],
            "the state": log.state[later],
        }
        found = {past: _correlation(ranks[:, later], values) for past, values in pasts.items()}
        past = max(found, key=found.__getitem__)
        level = _LEAST_P / (2 * len(pasts) * len(ranks) * len(names))
        most = max(stats.norm.isf(level) / np.sqrt(len(later)), _LEAST_CORRELATION)
        shown = "the set of alternatives" if name == OFFERED else name
        fault = (
            f"The expert is taken to expect a fresh draw of {shown} at each decision, but in the "
            f"log it goes with {past} (correlation {found[past]:.2f}), so these figures may be "
            "wrong. Make it a state column, or set discount=0 if the expert does not look ahead."
        )
        yield within(f"fresh {shown}", found[past], 0, most, fault=fault)


def _correlation(values: Float[np.ndarray, "action decision"], other: np.ndarray) -> float:
    one, other = (x - x.mean(axis=-1, keepdims=True) for x in (values, other))
    size = np.linalg.norm(one, axis=-1) * np.linalg.norm(other, axis=-1)
    return float(np.max(abs((one * other).sum(axis=-1)) / np.maximum(size, 1e-300)))


def _binned(labels: np.ndarray) -> tuple[Int[np.ndarray, " decision"], list[str]]:
    """Bins and their names: ranges with as many distinct numbers, or the commonest labels."""
    if labels.dtype.kind not in "iuf":
        codes, distinct = pd.factorize(labels, use_na_sentinel=False)
        kept = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: _BINS + 2])
        place = np.full(len(distinct), len(kept))
        place[kept] = np.arange(len(kept))
        return place[codes], [*map(str, distinct[kept]), "all others"]
    if (missing := pd.isna(labels)).any():
        bins, names = ([], []) if missing.all() else _binned(labels[~missing])
        place = np.full(len(labels), len(names))
        place[~missing] = bins
        return place, [*names, "missing"]
    logged = np.unique(labels)
    firsts = logged if len(logged) <= _BINS + 2 else logged[np.arange(_BINS) * len(logged) // _BINS]
    lasts = logged[np.append(logged.searchsorted(firsts[1:]), len(logged)) - 1]
    form = ".15g" if (logged == logged.round()).all() else "g"
    ends = zip(firsts, lasts, strict=True)
    names = [f"{a:{form}}" if a == b else f"{a:{form}} to {b:{form}}" for a, b in ends]
    return np.maximum(firsts.searchsorted(labels, "right") - 1, 0), names


class _Offers(NamedTuple):
    """The decisions at which one action was legal."""

    cluster: Int[np.ndarray, " decision"]
    chosen: Bool[np.ndarray, " decision"]
    predicted: Float[np.ndarray, " decision"]
    weight: Float[np.ndarray, " decision"]


def _compared(offers: _Offers, place: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Each filled bin, its decisions, both shares and the design effect."""
    cluster, chosen, p, weight = offers
    count, total = np.bincount(place), np.bincount(place, weight).clip(1e-100)
    logged, predicted = (np.bincount(place, weight * share) / total for share in (chosen, p))
    residual = weight * (chosen - p - (logged - predicted)[place])
    sums = np.bincount(cluster * len(count) + place, residual, (cluster.max() + 1) * len(count))
    alone = np.maximum(np.bincount(place, residual**2), 1)
    effect = np.maximum((sums.reshape(-1, len(count)) ** 2).sum(axis=0) / alone, 1)
    effect *= np.maximum(count * np.bincount(place, weight**2) / total**2, 1)  # Kish
    bins = {"bin": names[: len(count)], "order": np.arange(len(count)), "decisions": count}
    shares = {"logged": logged, "predicted": predicted, "effect": effect}
    return pd.DataFrame(bins | shares)[count > 0]


def _columns(problem: ChoiceProblem, some: np.ndarray) -> dict[str, np.ndarray]:
    """What some of the decisions are binned by, each over (#action, decision)."""
    log, domain, rows = problem.log, problem.environment.domain, problem.decisions[some]
    states = domain.on("state") if len(log.states) > 1 else []
    columns = {name: domain.labels[name][log.state[rows]][None] for name in states}
    if (problem.spec.horizon or 1) > 1:
        columns.setdefault("stage", log.stage[rows][None])
    columns |= {name: x[:, rows] for name, x in problem.seen.columns.items() if name != OFFERED}
    if problem.spec.groups is not None:
        groups = np.array([*map(str, problem.people.labels)], object)
        columns.setdefault("group", groups[problem.people.of[some]][None])
    return columns


def compare_choices(analysis: Analysis) -> pd.DataFrame:
    """The logged and the predicted share of each action, in bins of the decisions."""
    problem, surface, unit = analysis.problem, analysis.estimate.surface, analysis.problem.units.of
    stride = 1 + len(unit) // _MOST_DECISIONS
    some = np.flatnonzero(problem.weight > 0)
    some = some[(unit[some] - unit[some[0]]) % stride == 0]
    cluster, moment = pd.factorize(analysis.clusters.of[unit[some]])[0], problem.moment[some]
    fitted = surface.evaluate(analysis.estimate.point[None]).probability[0]
    fitted = fitted.reshape(len(fitted), -1)[:, surface.model.panel.entries(unit[some], moment)]
    ranges = [f"{a:g} to {b:g}" for a, b in pairwise([0, *_PROBABILITY_EDGES, 1])]
    columns = _columns(problem, some)
    # Where people differ, `fitted` has seen the very choice, and its bins would sort by that.
    alike = analysis.maximum.expansion.probability[:, moment]
    parts: dict[tuple[str, str], pd.DataFrame] = {}
    for at, action in enumerate(problem.log.actions.tolist()):
        legal = problem.situations.legal[at, moment, 0]
        if not legal.any():
            continue
        every = cluster, problem.action[some] == at, fitted[at], problem.weight[some]
        offers = _Offers._make(part[legal] for part in every)
        binnings = {name: _binned(x[at % len(x), legal]) for name, x in columns.items()}
        binnings[PREDICTED] = _PROBABILITY_EDGES.searchsorted(alike[at, legal]), ranges
        parts |= {(by, str(action)): _compared(offers, *bins) for by, bins in binnings.items()}
    frame = pd.concat(parts, names=["by", "action"]).droplevel(2).reset_index()
    return _with_ranges(frame, analysis.spec.delta)


def _with_ranges(frame: pd.DataFrame, delta: float) -> pd.DataFrame:
    size = np.ceil(frame["decisions"] / frame.pop("effect") - 1e-9).to_numpy()
    count = frame["logged"].to_numpy() * size
    expected = stats.binom(size, frame["predicted"].clip(0, 1))
    tail = np.minimum(expected.cdf(np.ceil(count - 1e-9)), expected.sf(np.floor(count + 1e-9) - 1))
    low, high = (expected.ppf(level) / size for level in (delta, 1 - delta))
    return frame.assign(low=low, high=high, p=np.minimum(2 * tail, 1))


def choice_checks(choices: pd.DataFrame, dynamics_learned: bool) -> Iterator[Check]:
    """One for each binning. `value` is its least p-value, times the number of all comparisons."""
    cause = ", or the learned dynamics may be too rough for it" if dynamics_learned else ""
    for by, frame in choices.groupby("by", sort=False):
        worst = frame.loc[frame["p"].idxmin()]
        fault = (
            f"The fit is poor where {by} is {worst['bin']}: the expert chose {worst['action']} in "
            f"{figure(100 * worst['logged'], 2)}% of {worst['decisions']:,} decisions, and the "
            f"model predicts {figure(100 * worst['predicted'], 2)}%. "
            f"The reward may lack a term{cause}, so these figures may be wrong."
        )
        yield within(
            f"choices by {by}", min(worst["p"] * len(choices), 1), _LEAST_P, 1, fault=fault
        )
