"""`screen`: from the arguments to the numbers, and from those to a `Result`."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.threads import check_progress, one_blas_thread, side_by_side
from bayes_irl.data.counts import count_decisions, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.likelihood import PersonLikelihood
from bayes_irl.dynamics.model import model_of
from bayes_irl.dynamics.predictive import predictive_groups
from bayes_irl.results.followups import Advice, Calibration
from bayes_irl.results.record import Settings
from bayes_irl.results.result import Result, assemble
from bayes_irl.results.verdicts import Shortfalls
from bayes_irl.rewards.families import parameters_of
from bayes_irl.rewards.problem import Objective
from bayes_irl.screening.advice import Goal, advise
from bayes_irl.screening.calibration import calibrate_fitted
from bayes_irl.screening.checks import check_bins, check_screen
from bayes_irl.screening.explanation import about, explanation_group, remarks
from bayes_irl.screening.inputs import Inputs, check_inputs
from bayes_irl.screening.replicates import replicate
from bayes_irl.screening.shortfalls import (
    Findings,
    Groundwork,
    certificate_of,
    find_shortfalls,
    lay_groundwork,
)
from bayes_irl.uncertainty.options import check_executor


def screen(
    expert: Log,
    rewards: Mapping[str, Any],
    *,
    threshold: float,
    horizon: int | None = None,
    discount: float | None = None,
    behavior: Log | None = None,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    delta: float = 0.05,
    draws: int = 1000,
    seed: int = 0,
    legal: Any = None,
    uncovered: str = "bound",
    model: Any = None,
    objective: Objective = "return",
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Result:
    """Which of these rewards could the expert have been optimising?

    A reward's noncompatibility C is how far the expert falls short of the best policy for it.

    Args:
        expert: The expert's decisions, from `read_log`.
        rewards: Names, and for each a formula, a function of a DataFrame, an array or a table.
        threshold: A reward is compatible if its C is at most this.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount. Give this, `horizon` or both.
        behavior: A second log, of any policy. It informs the transitions alone.
        suboptimality: The least and the greatest shortfall that count as C = 0.
        scale: "relative" measures C, `threshold` and `suboptimality` so that 0 is optimal
            and 1 is no better than random play.
        delta: The probability of error allowed at each end of an interval.
        draws: Posterior draws, rounded up to fill four chains.
        seed: The same seed gives the same result.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        uncovered: What the logs have not shown may be anything in the support ("bound"), is as
            the model guesses ("prior"), or is closed to the optimal policy ("forbid").
        model: A `DirichletModel`, a `Dynamics`, a known `MDP` or a NumPyro program. By default,
            Dirichlet rows whose prior is learned from the logs.
        objective: "return", "ratio" or `Entropy(temperature)`.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
        executor: Any `concurrent.futures` executor, to share out the draws.
    """
    settings = Settings(
        threshold=threshold,
        horizon=horizon,
        discount=discount,
        suboptimality=suboptimality,
        scale=scale,
        delta=delta,
        draws=draws,
        seed=seed,
        uncovered=uncovered,
        objective=objective,
    )
    check_executor(executor)
    progress = check_progress(progress)
    inputs = check_inputs(expert, rewards, settings, behavior=behavior, legal=legal, model=model)
    with one_blas_thread():
        ground = lay_groundwork(inputs, progress=progress)
        return _result_of(ground, rewards, legal, executor, progress)


@dataclass(frozen=True, eq=False)
class Screened:
    """A fresh result's `Source`."""

    found: Findings
    rewards: Mapping[str, Any]

    def calibrate(self, **options: Any) -> Calibration:
        return calibrate_fitted(self.found.inputs, self.found.fitted, self.rewards, **options)

    def certified(self, delta: float) -> Shortfalls:
        return self.found.shortfalls.proved(*certificate_of(self.found, delta))

    @cached_property
    def likelihood(self) -> PersonLikelihood:
        evidence, settings = self.found.inputs.evidence, self.found.inputs.settings
        options = settings.horizon, settings.draws, settings.seed
        return PersonLikelihood(evidence, self.found.fitted, *options, thin=True)

    def workflow(self) -> list[tuple[str, xr.Dataset]]:
        (evidence, problem, _, settings), fitted = self.found.inputs, self.found.fitted
        options = settings.horizon, settings.draws, settings.seed
        groups = self.likelihood.groups()
        if "observed_data" not in dict(fitted.groups):  # a program has its own
            prior = fitted.before_data()
            replicates = replicate(
                self.found.inputs, prior, self.found.caty.empirical.episodes.length
            )
            groups.append(("prior_predictive", replicates.groups(problem.names)[1][1]))
            groups += predictive_groups(evidence, fitted, prior, *options, arrivals=False)
        return groups

    def more_episodes(
        self, epsilon: float | None, reward: int | None, log: str, gain: np.ndarray
    ) -> Advice:
        return advise(self.found, Goal(epsilon, reward), log, gain)


def _result_of(
    ground: Groundwork,
    rewards: Mapping[str, Any],
    legal: Any,
    executor: Executor | None,
    progress: bool | None,
) -> Result:
    (evidence, problem, model, settings), fitted = ground.inputs, ground.fitted
    found, certificate, replicates, why = side_by_side(
        lambda: find_shortfalls(ground, executor=executor, progress=progress),
        lambda: certificate_of(ground, settings.delta),
        lambda: replicate(ground.inputs, fitted, ground.caty.empirical.episodes.length),
        lambda: explanation_group(ground),
    )
    for amount in ("loss", "gain"):
        why[amount][..., found.trivial] = 0
    groups = [
        *replicates.groups(problem.names),
        *fitted.groups,
        ("coverage", _coverage_group(ground.inputs, fitted)),
        ("explanation", why),
        *_parameter_groups(rewards),
    ]
    return assemble(
        problem.names,
        found.shortfalls.proved(*certificate),
        settings,
        unit=found.scale.unit,
        trivial=found.trivial,
        optimal_return=problem.reported(found.drawn.returns.optimal),
        expert_return=problem.reported(found.drawn.returns.expert),
        about=about(evidence, model, rewards),
        remarks=remarks(found, why["visits"].to_numpy()),
        checks=check_screen(found, replicates) + check_bins(found, rewards, legal, executor),
        groups=groups,
        labels=(evidence.space.states, evidence.space.actions),
        source=Screened(found, dict(rewards)),
    )


def _coverage_group(inputs: Inputs, fitted: Fitted) -> xr.Dataset:
    """Under a `Dynamics`, `ruled` marks the pairs whose outcomes it knows, or has learned."""
    evidence, horizon, visits = inputs.evidence, inputs.settings.horizon, fitted.transitions.visits
    seen = count_transitions(
        evidence.pooled, evidence.space, model_of(inputs.model).stages(horizon)
    )
    counts = {
        "transitions": seen.visits.sum(axis=0),
        "decisions": count_decisions(evidence.expert, horizon)[0],
        "playable": evidence.playable & evidence.decided(1).T,
    }
    if evidence.branches is not None:
        counts["ruled"] = counts["playable"] & (visits is None or visits[0] > 0)
    return xr.Dataset({name: (("state", "action"), own) for name, own in counts.items()})


def _parameter_groups(rewards: Mapping[str, Any]) -> Iterator[tuple[str, xr.Dataset]]:
    if (parameters := parameters_of(rewards)) is not None:
        coords = {"parameter": np.array([str(name) for name in parameters], object)}
        numbers = parameters.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        yield "parameters", xr.Dataset({"value": (("reward", "parameter"), numbers)}, coords)
