"""Bounds that hold with probability 1 - δ for all rewards at once. See docs/certificates.md.

δ is shared equally by four events: every transition row lies in its KL ball, so does the start,
so does every row of the expert's policy, and the episodes' mean returns are near their true means.
The start and the returns count each cluster of episodes as one independent observation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import betaln, gammaln, xlogy

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl.caty.estimates import Empirical
from bayes_irl.data.counts import TransitionCounts, count_decisions, count_starts, first_rows
from bayes_irl.data.log import episode_clusters
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.planning.bellman import ball_share
from bayes_irl.planning.host import BEST, WORST, Strategy, look_ahead, plan, uniform_policy
from bayes_irl.planning.task import Task
from bayes_irl.uncertainty.intervals import PerReward, Span

_BETS = 0.9 * 0.5 ** np.arange(10)
_TOLERANCE = 1e-3


class Certificate(NamedTuple):
    """Ranges for J^expert, and for J* under the worst and the best uncovered dynamics.

    `uniform` is the range for uniformly random play, if it was asked for.
    """

    expert: Span
    lowest: Span
    highest: Span
    uniform: Span | None


def radius(
    row: Int[np.ndarray, " entry"],
    count: Float[np.ndarray, " entry"],
    rows: int,
    alphabet: int,
    delta: float,
) -> Float[np.ndarray, " row"]:
    """β with KL(frequencies‖truth) ≤ β for one row, at every sample size, with probability 1 - δ.

    This is Ville's inequality for the likelihood ratio of a Dirichlet(1 / alphabet) mixture.
    """
    total, alpha = np.bincount(row, count, rows), 1 / alphabet
    terms = xlogy(count, count / total[row]) - gammaln(alpha + count) + gammaln(alpha)
    regret = np.bincount(row, terms, rows) + gammaln(1 + total)
    return (regret + np.log(1 / delta)) / np.maximum(total, 1)


def censored_radius(
    seen: TransitionCounts, delta: float
) -> Float[np.ndarray, "#stage state action"]:
    """`radius` for each covered pair, about the frequencies of its completed counts."""
    states, continued = seen.entries.shape[1], seen.continued
    alphabet, ended = 2 * states + 1, seen.visits - continued

    def regret(on: np.ndarray) -> np.ndarray:
        """Of the mixture, on whether each row ended."""
        best = xlogy(ended, ended) + xlogy(on, on) - xlogy(ended + on, ended + on)
        return best - betaln(ended + (states + 1) / alphabet, on + states / alphabet)

    beta = radius(seen.entries.row, seen.count, ended.size, alphabet, delta).reshape(ended.shape)
    if not np.any(seen.went_on):
        return beta
    level = beta * np.maximum(seen.visits, 1) + regret(continued + seen.went_on) - regret(continued)
    growth = 1 + seen.went_on / np.maximum(continued, 1)
    return growth * level / np.maximum(seen.visits + seen.went_on, 1)


def mean_error(variance: np.ndarray, samples: float, delta: float) -> np.ndarray:
    """How far a mean of variables in [0, 1] may lie from the truth, on one given side."""
    bet = _BETS.reshape(-1, *[1] * np.ndim(variance))
    curve = -np.log1p(-bet) - bet
    level = np.log(len(_BETS) / delta) / samples + curve * variance
    room = bet**2 - 4 * curve * level
    return np.where(room > 0, 2 * level / (bet + np.sqrt(abs(room))), 1).min(axis=0)


def _share(gap: np.ndarray, square: np.ndarray, beta: np.ndarray) -> np.ndarray:
    with our_modes():
        return np.asarray(compiled_quickly(ball_share)(gap, square, beta))


def applies(task: Task) -> bool:
    return not task.undiscounted and not task.noise.smooth


def certify(
    evidence: Evidence,
    task: Task,
    optimum: Task,
    model: Empirical,
    delta: float,
    *,
    steady: Bool[np.ndarray, " reward"] | bool = True,
    uniform: bool = False,
) -> Certificate:
    """`steady` says that one policy made all the episodes, so that the model may extend them."""
    bounds = _Bounds(evidence, task, model, delta / 4)
    lowest = bounds.optimum(optimum, WORST)
    highest = (
        bounds.optimum(optimum, BEST) if (model.uncovered & evidence.playable).any() else lowest
    )
    expert = bounds.episodes()
    if task.horizon is None and np.any(steady):
        modelled = bounds.policy()
        both = np.maximum(expert.least, modelled.least), np.minimum(expert.most, modelled.most)
        expert = Span(*np.where(steady, both, expert))
    random = bounds.following(uniform_policy(optimum)) if uniform else None
    return Certificate(expert, lowest, highest, random)


class _Bounds:
    def __init__(self, evidence: Evidence, task: Task, model: Empirical, delta: float) -> None:
        self.evidence, self.task, self.model, self.delta = evidence, task, model, delta
        seen, self.states = model.seen, len(evidence.space.states)
        rows = len(seen.visits) * evidence.legal.sum()
        self.radius = censored_radius(seen, delta / rows)
        log = evidence.expert
        self.cluster = episode_clusters(log)[log.episode[first_rows(log)]]
        self.largest = np.bincount(self.cluster).max()
        self.possible = [self._anything(to) for to in (WORST, BEST)]

    def _anything(self, to: float) -> Float[np.ndarray, "#stage state reward"]:
        """The least or greatest return of any path through the support."""
        strategy = Strategy(share=np.ones(self.radius.shape), share_to=to, free_to=to)
        return self._values(self.task, strategy, to, every_stage=True)

    def _values(
        self, task: Task, strategy: Strategy, to: float, every_stage: bool = False
    ) -> Float[np.ndarray, "#stage state reward"]:
        """Values that err, if at all, in the direction `to`."""
        kernel = self.model.kernel
        values = plan(task, kernel, strategy, tolerance=_TOLERANCE, every_stage=every_stage)
        if task.horizon is not None:
            return values
        residual = look_ahead(task, kernel, values, strategy).state_values - values[0]
        return values + to * np.maximum(to * residual, 0).max(axis=0) / (1 - task.discount)

    def _return(self, task: Task, strategy: Strategy, to: float) -> PerReward:
        """A bound on the return, with every covered row and the start moved towards `to`."""
        values = self._values(task, replace(strategy, radius=self.radius, radius_to=to), to)[0]
        values = to * np.clip(values, self.possible[0][0], self.possible[1][0])
        starts = count_starts(self.evidence.expert)
        starts, start = starts[starts > 0] / self.largest, self.model.start
        beta = radius(np.zeros(len(starts), int), starts, 1, self.states, self.delta)
        distance = values[self.evidence.space.goes_on].max(axis=0) - values
        gap = start @ distance
        return to * (start @ values + gap * _share(gap, start @ distance**2, beta))

    def optimum(self, task: Task, uncovered_to: float) -> Span:
        strategy = Strategy(share=self.model.uncovered, share_to=uncovered_to)
        return Span(*(self._return(task, strategy, to) for to in (WORST, BEST)))

    def policy(self) -> Span:
        """The expert's return through the model, for an expert who does not mind the stage."""
        counts = count_decisions(self.evidence.expert)[0]
        state, action = counts.nonzero()
        beta = radius(
            state, counts[state, action], self.states, counts.shape[1], self.delta / self.states
        )
        often = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        surely = often * (1 - _share(often, often, beta[:, None]))
        total = surely.sum(axis=1)
        policy, free = (surely / np.maximum(total, 1e-300)[:, None])[None], 1 - total[None]
        return self.following(Strategy(policy=policy, free=free))

    def following(self, policy: Strategy) -> Span:
        known = replace(policy, share=self.model.uncovered)
        return Span(
            *(
                self._return(self.task, replace(known, free_to=to, share_to=to), to)
                for to in (WORST, BEST)
            )
        )

    def episodes(self) -> Span:
        """The expert's return from its episodes. A cut-off one may have gone on in any way."""
        played, live = self.model.episodes, self.evidence.space.goes_on
        least, most = self.possible[0][:, live].min(axis=1), self.possible[1][:, live].max(axis=1)
        width = np.maximum(most[0] - least[0], 1e-300)
        stage = np.minimum(played.length, len(least) - 1)
        left = np.where(played.whole, 0, (self.task.discount**played.length)[:, None])
        ends, samples = [], len(stage) / self.largest
        for to, rest in ((WORST, least), (BEST, most)):
            scaled = np.clip(played.returns + left * rest[stage] - least[0], 0, width) / width
            variance = pd.DataFrame(scaled).groupby(self.cluster).transform("mean").var(ddof=0)
            error = mean_error(variance.to_numpy(), samples, self.delta / (2 * len(width)))
            ends.append(least[0] + width * np.clip(scaled.mean(axis=0) + to * error, 0, 1))
        return Span(*ends)
