"""The paths along which a what-if follows the expert.

A *journey* is a logged episode, or a logged decision if there is no state to feed back. Journeys
that pass through the same moments are one *path*, and differ only in the state that they start in.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.stats.contingency import chi2_contingency, crosstab

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.situations import Moments, Observables
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import Log
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.rewards.cells import Domain, classes

_MOST_LEVELS = 1000
_CHANCE = 1e-3  # of taking for stops the endings that owe nothing to the action


class Window(NamedTuple):
    """`what_if`'s arguments of the same names."""

    over: str | int
    start: str | None
    by: Formula | None

    @property
    def per_decision(self) -> bool:
        return self.over in ("long-run", "log")


class Journeys(NamedTuple):
    path: Int[np.ndarray, " journey"]
    state: Int[np.ndarray, " journey"]
    person: Int[np.ndarray, " journey"]
    weight: Float[np.ndarray, " journey"]
    episodes: Float[np.ndarray, " journey"]  # the weight that it adds to the count of episodes


class Paths(NamedTuple):
    """With a horizon, a step is a stage, and a path `enters` at that of its first decision.

    `sample` weighs the fresh covariates' values, over which each moment is averaged.
    """

    journeys: Journeys
    moment: Int[np.ndarray, "step path"]
    weight: Float[np.ndarray, "step path"]
    enters: Int[np.ndarray, " path"]
    sample: Float[np.ndarray, " sample"]


class Route(NamedTuple):
    """The paths and their `moments`; and for `by`, each step's `stage` and logged `decision`."""

    paths: Paths
    moments: Moments
    stage: Int[np.ndarray, "step path"]
    decision: Int[np.ndarray, "#step path"]
    endless: bool = False

    @property
    def moves_on(self) -> bool:
        return self.endless or len(self.stage) > 1


class Levels(NamedTuple):
    """The values of `by`. They are `of_episodes` if each episode has just one."""

    of: Int[np.ndarray, "step #path #state"]
    labels: pd.Index | None = None
    of_episodes: bool = False


class _Logged:
    """The decisions that count. `first` and `last` are each episode's positions among them.

    The states are numbered as in `seen`, since new dynamics may reach other ones than the fit's.
    """

    def __init__(self, problem: ChoiceProblem, seen: Observables, by: Formula | None) -> None:
        self.log, self.horizon = problem.log, problem.spec.horizon
        self.decision, self.weight = problem.decisions, problem.weight
        self.state, self.stage = seen.log.state[self.decision], self.log.stage[self.decision]
        self.person = problem.units.of
        self.opens = np.diff(self.log.episode[self.decision], prepend=-1) > 0
        self.first, self.episode = np.flatnonzero(self.opens), self.opens.cumsum() - 1
        self.length = np.bincount(self.episode)
        self.last = self.first + self.length - 1
        self.episode_weight = np.bincount(self.episode, self.weight) / self.length
        read = [x for name, x in self.log.covariates.items() if by and name in by.names]
        self.split = classes(len(self.decision), (x[self.decision, 0] for x in read)).of

    def varies(self, values: np.ndarray) -> bool:
        """Within an episode."""
        return bool((values != values[self.first][self.episode]).any())

    def entering(self, at: Int[np.ndarray, " path"]) -> Int[np.ndarray, " path"]:
        return self.stage[at] if self.horizon else np.zeros_like(at)

    def episodes(self, path: np.ndarray, at: Int[np.ndarray, " episode"]) -> Journeys:
        weight = self.episode_weight
        return Journeys(path, self.state[at], self.person[at], weight, weight)


def lay_paths(
    problem: ChoiceProblem,
    seen: Observables,
    window: Window,
    features: Float[np.ndarray, "#person feature"],
    stages: int,
) -> tuple[Route, Levels]:
    """`seen` may have changed covariates, but `by` reads those of the `problem`'s own log.

    People with other `features` take other paths. `stages` is 1 if all stages are alike.
    """
    logged, by = _Logged(problem, seen, window.by), window.by
    kind = classes(len(features), features.T).of[logged.person % len(features)]
    split_varies = logged.varies(logged.split)
    if logged.horizon == 1 or stateless(problem, window):
        route = _single_decisions(logged, seen, window, kind, stages)
    elif window.over == "log" and (seen.changing or split_varies or logged.varies(logged.weight)):
        route = _along_the_log(logged)
    elif by is not None and (split_varies or not by.names.isdisjoint(seen.changing)):
        by.refuse('it reads a covariate that changes from row to row. Use over="log".')
    else:
        route = _onward(logged, seen, window, kind, stages)
    if by is None:
        return route, Levels(np.zeros((len(route.stage), 1, 1), int))
    of_episodes = by.names <= problem.log.covariates.keys() and not split_varies
    return route, Levels(*_levels(by, seen.domain, problem.log, route), of_episodes)


def stateless(problem: ChoiceProblem, window: Window) -> bool:
    """Whether the logged decisions are those that the expert would face, whatever it chose."""
    log = problem.log
    if len(log.states) > 1:
        return False
    return window.over == "log" or not (problem.uses_dynamics or _stops(log))


def _stops(log: Log) -> bool:
    """Whether some actions end an episode more often than others."""
    counts = crosstab(log.action, log.terminated).count
    return bool(chi2_contingency(counts).pvalue < _CHANCE)


def _single_decisions(
    logged: _Logged, seen: Observables, window: Window, kind: np.ndarray, stages: int
) -> Route:
    """No decision changes what the next one faces, so each logged one is a journey."""
    keys = [row[logged.decision] for column in seen.columns.values() for row in column]
    if stages > 1 or (window.by is not None and "stage" in window.by.names):
        keys.append(logged.stage)
    alike = classes(len(kind), [*keys, kind, logged.split])
    if isinstance(window.over, int):
        episodes = logged.weight / min(window.over, logged.horizon or window.over)
    else:
        episodes = logged.opens * logged.episode_weight[logged.episode]
    journeys = Journeys(alike.of, logged.state, logged.person, logged.weight, episodes)
    decision, stage = logged.decision[alike.first], logged.stage[alike.first]
    moment = np.arange(len(decision))[None]
    paths = Paths(journeys, moment, np.ones(moment.shape), np.zeros_like(stage), np.ones(1))
    return Route(paths, Moments(decision, stage), stage[None], decision[None])


def _along_the_log(logged: _Logged) -> Route:
    """Each episode is a path, through its own logged moments."""
    enters = logged.entering(logged.first)
    taken = np.arange((enters + logged.length).max())[:, None] - enters
    moment = logged.first + taken.clip(0, logged.length - 1)
    weight = logged.weight[moment] / logged.episode_weight.clip(1e-300)
    weight = np.where((taken >= 0) & (taken < logged.length), weight, 0)
    journeys = logged.episodes(np.arange(len(enters)), logged.first)
    paths = Paths(journeys, moment, weight, enters, np.ones(1))
    moments = Moments(logged.decision, logged.stage)
    return Route(paths, moments, logged.stage[moment], logged.decision[moment])


def _onward(
    logged: _Logged, seen: Observables, window: Window, kind: np.ndarray, stages: int
) -> Route:
    """From a state of each episode, in its own context, with fresh covariates drawn anew."""
    opening = logged.last if window.start == "last" else logged.first
    context = seen.contexts.of[logged.decision[opening]]
    enters, length = logged.entering(opening), _lengths(logged, window)
    begins = logged.stage[opening] if window.over == "log" else enters
    ends = np.minimum(enters + length, logged.horizon or np.iinfo(int).max)
    alike = classes(len(opening), [context, begins, ends, kind[opening], logged.split[opening]])
    own = alike.first
    check_memory(32.0 * ends.max() * len(own), "The what-if", "Lower over=.")
    step = np.arange(ends.max())[:, None]
    stage = begins[own] + np.maximum(step - enters[own], 0)
    moment = context[own] * stages + np.minimum(stage, stages - 1)
    weight = ((step >= enters[own]) & (step < ends[own])).astype(float)
    journeys = logged.episodes(alike.of, opening)
    paths = Paths(journeys, moment, weight, enters[own], seen.fresh.weight)
    endless = logged.horizon is None and window.over in ("episode", "long-run")
    return Route(
        paths, seen.grid(stages, True), stage, logged.decision[opening[own]][None], endless
    )


def _lengths(logged: _Logged, window: Window) -> Int[np.ndarray, " #episode"]:
    """How many steps to follow. An endless path has one, which stands for all."""
    if window.over == "log":  # an episode that ended might have gone on
        ended = logged.log.terminated[logged.decision[logged.last]]
        return np.where(ended, logged.length.max(), logged.length)
    return np.array([window.over if isinstance(window.over, int) else logged.horizon or 1])


def _levels(by: Formula, domain: Domain, log: Log, route: Route) -> tuple[np.ndarray, pd.Index]:
    columns = {name: domain.labels[name][None, None] for name in domain.on("state")}
    columns |= {name: x[route.decision] for name, x in log.covariates.items() if x.shape[1] == 1}
    if not route.endless:
        columns.setdefault("stage", route.stage[..., None])
    if unknown := by.names - columns.keys():
        by.refuse(
            f"it may read {', '.join(columns) or 'nothing here'}, and not {min(unknown)}. To split "
            "by action, write an outcome for each; to split by stage, give over= a number."
        )
    values = columns.get(by.text.strip())  # a bare column may hold text
    if values is None:
        values = by.evaluate({name: columns[name] for name in by.names})
    values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(route.stage), 1, 1)))
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        values = values.astype(int)
    level, labels = pd.factorize(values.ravel(), sort=True, use_na_sentinel=False)
    if len(labels) > _MOST_LEVELS:
        raise InputError(
            f"by has {len(labels):,} values, and the limit is {_MOST_LEVELS:,}. Round it."
        )
    return level.reshape(values.shape), _named(labels).rename(by.text)


def _named(labels: np.ndarray) -> pd.Index:
    """NaN is no label: it equals nothing, and a file cannot hold it."""
    return pd.Index(["missing" if pd.isna(label) else label for label in labels.tolist()])
