"""Logs simulated from a screen's posterior: to check its fit, and to forecast longer logs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Space, cluster_ranks, count_starts
from bayes_irl.data.log import UNKNOWN, Log, has_outcome, last_rows, take
from bayes_irl.dynamics.dirichlet.policy import dirichlet_policy
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.dynamics.model import model_of
from bayes_irl.dynamics.predictive import REPLICATES, cut_offs, simulate
from bayes_irl.planning.task import Task
from bayes_irl.results.verdicts import reward_coordinate
from bayes_irl.rewards.task import Episodes, episodes
from bayes_irl.screening.inputs import Inputs
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import PerReward
from bayes_irl.uncertainty.rows import DirichletRows

_MOST_DECISIONS = 50_000  # of a larger log, a random sample of episodes is compared
_LONGEST = 500  # of a longer episode, the beginning
_MOST_RETURNS = 1000  # of single episodes, kept for ArviZ from each log


@dataclass(frozen=True, eq=False)
class Replicates:
    """Both kinds of episode are cut off alike, so their returns can be compared."""

    episode: Int[np.ndarray, " episode"]
    logged_length: Int[np.ndarray, " episode"]
    logged_return: PerReward
    length: Int[np.ndarray, "replicate episode"]
    mean_return: Float[np.ndarray, "replicate reward"]
    # Between one log's episodes; the logged and the simulated variance count half each.
    length_variance: float
    return_variance: PerReward
    logged_sample: Float[np.ndarray, "sampled reward"]  # the returns of some episodes
    sample: Float[np.ndarray, "replicate sampled reward"]

    def groups(self, names: pd.Index) -> list[tuple[str, xr.Dataset]]:
        """A quantity with one logged value has no density to plot, so it becomes a coordinate."""
        coords = {"episode": self.episode, "reward": reward_coordinate(names)}

        def variables(length: np.ndarray, mean_return: np.ndarray, sample: np.ndarray) -> dict:
            return {
                "episode_length": (("episode",), length),
                "mean_return": (("reward",), mean_return),
                "episode_return": (("sampled_episode", "reward"), sample),
            }

        logged = variables(self.logged_length, self.logged_return, self.logged_sample)
        observed = xr.Dataset(logged, coords)
        simulated = by_chain(variables(self.length, self.mean_return, self.sample), coords)
        flat = [name for name, (_, values) in logged.items() if len(np.unique(values)) < 2]
        return [
            ("observed_data", observed.set_coords(flat)),
            ("posterior_predictive", simulated.set_coords(flat)),
        ]


def replicate(inputs: Inputs, fitted: Fitted, length: Int[np.ndarray, " episode"]) -> Replicates:
    """`length` is that of the unbroken beginning of each of the expert's episodes."""
    evidence, problem, _, settings = inputs
    rng, log = generator(settings.seed, Stream.REPLICATES), evidence.expert
    task = replace(problem.task, pair=problem.task.pair + problem.offset)
    longest = min(task.horizon or _LONGEST, _LONGEST)
    lengths = np.minimum(length, longest)
    order = rng.permutation(np.argsort(cluster_ranks(replace(log, clusters=None))))
    order = order[(lengths[order] > 0) & (np.cumsum(lengths[order]) <= _MOST_DECISIONS)]
    # Episodes are simulated in this order, which does not depend on their names.
    chosen, place = np.sort(order), np.argsort(order)
    if not len(chosen):  # no episode begins with a transition
        nothing = np.zeros((REPLICATES, len(task.size)))
        zero, no_lengths, none = nothing[0], np.zeros((REPLICATES, 0), int), nothing[:, None]
        return Replicates(chosen, chosen, zero, no_lengths, nothing, 0, zero, none[0], none)
    position = np.cumsum(np.diff(log.episode, prepend=log.episode[0]) > 0)
    kept = np.isin(position, chosen)
    kept[kept] = log.stage[kept] < lengths[position[kept]]
    played = episodes(take(log, kept), evidence.space, task)
    shuffled, found = Episodes(*(own[np.argsort(place)] for own in played)), []
    sampled = max(_MOST_RETURNS // len(task.size), 1)
    for number in range(REPLICATES):
        draw = fitted.draw(settings.seed, number * settings.draws // REPLICATES)
        limits = np.minimum(cut_offs(shuffled, task.horizon, rng), longest)
        simulated = simulate(evidence, fitted.transitions.entries, draw, limits, rng)
        again = episodes(simulated, evidence.space, task)
        moments = again.returns.mean(axis=0), again.returns.var(axis=0)
        found.append((again.length[place], *moments, again.returns[:sampled].copy()))
    length, mean_return, variance, sample = map(np.stack, zip(*found, strict=True))
    return Replicates(
        episode=chosen,
        logged_length=played.length,
        logged_return=played.returns.mean(axis=0),
        length=length,
        mean_return=mean_return,
        length_variance=(played.length.var() + length.var(axis=1).mean()) / 2,
        return_variance=(played.returns.var(axis=0) + variance.mean(axis=0)) / 2,
        logged_sample=shuffled.returns[:sampled],
        sample=sample,
    )


def _as_logged(log: Log, space: Space, task: Task) -> Episodes:
    """The episodes, each as long as its number of rows, whether or not they have outcomes."""
    last = last_rows(log)
    rows = np.diff(last, prepend=-1)
    length = np.minimum(rows, task.horizon or rows)
    return episodes(log, space, task)._replace(
        length=length, ended=log.terminated[last] & (length == rows)
    )


def _last_of_cut_off(log: Log) -> Int[np.ndarray, " episode"]:
    last = last_rows(log)
    return last[~log.terminated[last]]


class LogSimulator:
    """The posterior of what made each log: the same dynamics, and its own policy and start."""

    def __init__(self, inputs: Inputs, fitted: Fitted, asked: str) -> None:
        if not model_of(inputs.model).cheap_to_refit:
            raise InputError(
                f"{asked} refits the model many times, so it takes no NumPyro program."
            )
        self.evidence, self.horizon = inputs.evidence, inputs.settings.horizon
        space, behavior = self.evidence.space, self.evidence.behavior
        task = inputs.problem.task
        self.played = [_as_logged(log, space, task) for log in self.evidence.logs]
        self.fitted = [fitted]
        if behavior is not None:
            own = replace(self.evidence, expert=behavior)
            policy = dirichlet_policy(own, self.horizon, None, None)
            start = DirichletRows(count_starts(behavior))
            self.fitted.append(replace(fitted, policy=policy, start=start))

    def draw(self, seed: int, index: int) -> list[Draw]:
        return [fitted.draw(seed, index) for fitted in self.fitted]

    def simulate(self, which: int, model: Draw, count: int, rng: np.random.Generator) -> Log:
        """Episodes that are cut off as those of log number `which` are, last outcomes included."""
        limits = np.sort(cut_offs(self.played[which], self.horizon, rng))
        lengths = np.maximum(rng.choice(limits, count), 1)
        log = simulate(self.evidence, self.fitted[0].transitions.entries, model, lengths, rng)
        real, last = self.evidence.logs[which], _last_of_cut_off(log)
        shown = has_outcome(real)[_last_of_cut_off(real)]
        if shown.all():
            return log
        next_state = log.next_state.copy()
        next_state[last[~rng.choice(shown, len(last))]] = UNKNOWN
        return replace(log, next_state=next_state)
