"""Whether the sampler worked, and whether the fitted expert chooses as the logged one did.

Decisions are binned by each state column, the stage, the group and the predicted probability. In a
bin of n decisions, an action's count is compared with a binomial of the mean predicted probability.
First n is divided by a design effect, for residuals that go together within a cluster, and for the
spread of the prediction over draws of the dynamics.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse, stats

from bayes_irl._util.arviz_data import CHAINS
from bayes_irl._util.wording import figure
from bayes_irl.data.counts import count_transitions
from bayes_irl.dynamics.model import dynamics_of
from bayes_irl.dynamics.program.nuts import mixing
from bayes_irl.inference.attenuation import MOST_NOISE, Attenuation
from bayes_irl.inference.draws import Widening
from bayes_irl.inference.identification import listed
from bayes_irl.inference.likelihood import Decisions
from bayes_irl.inference.question import Environment, Question
from bayes_irl.results.estimation import PREDICTED
from bayes_irl.rewards.cells import Domain

_BINS = 10
_PROBABILITY_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99])
_LEAST_P = 0.01
_FEW_CLUSTERS = 9


class Diagnostic(NamedTuple):
    """A figure, the range in which it passes, and what to say if it does not."""

    check: str
    value: float
    low: float
    high: float
    passed: bool
    message: str


def judged(check: str, value: float, low: float, high: float, message: str) -> Diagnostic:
    passed = bool(low <= value <= high)
    return Diagnostic(check, float(value), low, high, passed, "" if passed else message)


def sampler_checks(
    draws: Float[np.ndarray, "draw coordinate"], diverging: np.ndarray, matched: np.ndarray
) -> Iterator[Diagnostic]:
    """R-hat and the effective sample size are of normal scores, and of the worst coordinate."""
    total, doubt = len(draws), "so these figures may be wrong"
    mend = "Give the parameters firmer priors, fix one that is not identified, or take more draws."
    r_hat, size = mixing(draws.reshape(CHAINS, total // CHAINS, -1))
    if (np.ptp(draws, axis=0) == 0).any():  # the sampler never moved
        size = 1
    message = f"The sampler's chains disagree (R-hat {r_hat:.3g}), {doubt}. {mend}"
    yield judged("R-hat", r_hat, 0, max(1.05, 1 + 20 / total), message)
    message = (
        f"The effective sample size is {size:.0f}, so the intervals are rough. Take more draws."
    )
    yield judged("effective sample size", size, 100, np.inf, message)
    message = f"NUTS diverged in {diverging.mean():.0%} of the draws, {doubt}. {mend}"
    yield judged("divergences", diverging.mean(), 0, 0.01, message)
    message = (
        f"Under {1 - matched.mean():.0%} of the draws of the dynamics, no parameters were found "
        f"that explain the decisions, {doubt}. Say more about the dynamics with model=, or add a "
        "term."
    )
    yield judged("matched dynamics", matched.mean(), 0.9, 1, message)


def noise_check(attenuation: Attenuation, swamped: list[str]) -> Diagnostic:
    message = (
        f"The logs cannot tell the effect of {listed(swamped or ['some of the parameters'])} from "
        "noise. It rests on where the actions lead, and they differ in that by little more than "
        "chance. The other figures may be wrong too. Say more about the dynamics with model=, add "
        "a behavior= log, or fix a parameter."
    )
    return judged("noise in the dynamics", max(attenuation.noise.max(), 0), 0, MOST_NOISE, message)


def cluster_checks(widening: Widening, clusters: int) -> Iterator[Diagnostic]:
    if widening.freedom:
        few = (
            f"The log has {clusters:,} independent episodes or clusters, which weigh as "
            f"{widening.freedom + 1:.1f} of equal size. The intervals are wider to allow for that."
        )
    else:
        few = (
            "The log has one episode or cluster, so the intervals assume that its decisions are "
            "independent given the states."
        )
    yield judged("clusters", widening.freedom + 1, _FEW_CLUSTERS, np.inf, few)
    size = np.linalg.eigvalsh(widening.information).clip(0, 1).sum()
    by_noise = 1 + (np.sqrt(size) + 2) / np.sqrt(max(widening.freedom, 1))
    message = (
        "Episodes differ from each other more than one expert's would, so the intervals are up to "
        f"{widening.largest:.1f} times as wide. The parameters describe an average expert; vary= "
        "lets known groups differ."
    )
    yield judged("episodes alike", widening.largest, 1, max(by_noise, 1.25), message)


def misfit(found: Sequence[Diagnostic]) -> Iterator[str]:
    """A warning for every what-if, if the log is unlike that of one logit expert."""
    about_the_expert = ("episodes alike", "choices by")
    if failed := [x.check for x in found if not x.passed and x.check.startswith(about_the_expert)]:
        yield (
            f"The fit failed the check {failed[0]!r}. A real expert may then respond otherwise "
            "than the fitted one, and the intervals do not allow for that."
        )


def dynamics_checks(
    question: Question, environment: Environment, decisions: Decisions
) -> Iterator[Diagnostic]:
    evidence, rows = environment.evidence, decisions.rows
    for fault in environment.fitted.faults:
        yield Diagnostic("model", np.nan, np.nan, np.nan, False, fault)
    for _, check, passed, p_value, least, most, message in environment.fitted.claims:
        yield Diagnostic(check, p_value, least, most, passed, message)
    if dynamics_of(question.model) is None:
        unseen = count_transitions(evidence.pooled, evidence.space).visits[0] == 0
        visits = rows.counts.sum(axis=(0, 2))
        share = visits @ (unseen[rows.state] & rows.legal).any(axis=1) / visits.sum()
        message = (
            f"In {share:.0%} of the decisions, the logs never show where some legal action leads, "
            "so the prior guesses it. If you know the rules, give them with model=Dynamics(...); "
            "`bayes-irl inspect` drafts them."
        )
        yield judged("uncovered", share, 0, 0.25, message)


def _binned(labels: np.ndarray, weight: np.ndarray) -> tuple[Int[np.ndarray, " row"], list[str]]:
    """Bins of rows and their names: equal widths for numbers, and the commonest labels else."""
    codes, distinct = pd.factorize(labels, sort=labels.dtype.kind in "iuf", use_na_sentinel=False)
    total = np.bincount(codes, weight)
    if labels.dtype.kind not in "iuf":
        kept = np.sort(np.argsort(-total, kind="stable")[: _BINS + 2])
        place = np.full(len(distinct), len(kept))
        place[kept] = np.arange(len(kept))
        return place[codes], [*map(str, distinct[kept]), "all others"]
    logged = distinct[total > 0]
    firsts = logged if len(logged) <= _BINS + 2 else logged[np.arange(_BINS) * len(logged) // _BINS]
    lasts = logged[np.append(logged.searchsorted(firsts[1:]), len(logged)) - 1]
    names = [f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in zip(firsts, lasts, strict=True)]
    return np.maximum(firsts.searchsorted(labels, "right") - 1, 0), names


def _compared(
    place: np.ndarray, decisions: Decisions, chosen: np.ndarray, fits: Float[np.ndarray, "row fit"]
) -> Any:
    """For one action: each filled bin, its decisions, both shares and the design effect."""
    bins, place = np.unique(place, return_inverse=True)
    cluster, row = decisions.cluster, decisions.cell // decisions.rows.counts.shape[-1]
    count, p = np.bincount(place), fits[row, 0]
    shares = sparse.csr_array((1 / count[place], (place, row)), (len(bins), len(fits))) @ fits
    logged, predicted = np.bincount(place, chosen) / count, shares[:, 0]
    unsure = ((shares - shares[:, :1]) ** 2).sum(axis=1) / max(fits.shape[1] - 1, 1)
    residual = chosen - p - (logged - predicted)[place]
    sums = np.bincount(cluster * len(bins) + place, residual, (cluster.max() + 1) * len(bins))
    alone = np.maximum(np.bincount(place, residual**2), 1)
    effect = np.maximum((sums.reshape(-1, len(bins)) ** 2).sum(axis=0) / alone, 1)
    mean = shares.mean(axis=1)
    effect += count * unsure / np.maximum(mean * (1 - mean), 1e-12)
    return bins, count, logged, predicted, effect


def compare_choices(
    question: Question, domain: Domain, decisions: Decisions, fits: Sequence[np.ndarray]
) -> pd.DataFrame:
    """The logged and the predicted share of each action, in bins of the decisions.

    `fits` are probabilities over (group, row, action): the best fit, then any under other dynamics.
    """
    rows, actions = decisions.rows, domain.space.actions
    group, row, action = np.unravel_index(decisions.cell, rows.counts.shape)
    columns = {name: domain.labels[name][rows.state] for name in domain.on("state")}
    if question.horizon is not None and question.horizon > 1:
        columns.setdefault("stage", rows.stage)
    binned = {name: _binned(x, rows.counts.sum(axis=(0, 2))) for name, x in columns.items()}
    binnings = {name: (place[row], names) for name, (place, names) in binned.items()}
    if question.groups is not None:
        binnings.setdefault("group", (group, [str(label) for label in question.groups]))
    edges, parts = [0, *_PROBABILITY_EDGES, 1], []
    ranges = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    for at, label in enumerate(actions.tolist()):
        own = np.stack([fit[..., at] * rows.legal[:, at] for fit in fits], axis=-1)
        p = own[group, row, 0]
        by_probability = {PREDICTED: (_PROBABILITY_EDGES.searchsorted(p), ranges)}
        for by, (place, names) in (binnings | by_probability).items():
            bins, *found = _compared(place, decisions, action == at, own.reshape(-1, len(fits)))
            parts += [(by, str(label), names[b], b, *x) for b, *x in zip(bins, *found, strict=True)]
    names = ["by", "action", "bin", "order", "decisions", "logged", "predicted", "effect"]
    return _with_ranges(pd.DataFrame(parts, columns=names), question.delta)


def _with_ranges(frame: pd.DataFrame, delta: float) -> pd.DataFrame:
    size = np.ceil(frame["decisions"] / frame.pop("effect")).to_numpy()
    count, expected = (
        frame["logged"].to_numpy() * size,
        stats.binom(size, frame["predicted"].clip(0, 1)),
    )
    tail = np.minimum(expected.cdf(np.ceil(count - 1e-9)), expected.sf(np.floor(count + 1e-9) - 1))
    low, high = (expected.ppf(level) / size for level in (delta, 1 - delta))
    return frame.assign(low=low, high=high, p=np.minimum(2 * tail, 1))


def choice_checks(choices: pd.DataFrame, dynamics_learned: bool) -> Iterator[Diagnostic]:
    """One for each binning. `value` is its least p-value, times the number of all comparisons."""
    cause = ", or the learned dynamics may be too rough for it" * dynamics_learned
    for by, frame in choices.groupby("by", sort=False):
        worst = frame.loc[frame["p"].idxmin()]
        message = (
            f"The fit is poor where {by} is {worst['bin']}: the expert chose {worst['action']} in "
            f"{figure(100 * worst['logged'], 2)}% of {worst['decisions']:,} decisions, and the "
            f"model predicts {figure(100 * worst['predicted'], 2)}%. "
            f"The reward may lack a term{cause}, so these figures may be wrong."
        )
        yield judged(f"choices by {by}", min(worst["p"] * len(choices), 1), _LEAST_P, 1, message)
