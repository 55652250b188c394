"""From a screen's numbers to its `Result`: the certificate, checks, notes and ArviZ groups."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.checks import Check
from bayes_irl._util.threads import side_by_side
from bayes_irl.data.counts import count_decisions, count_transitions
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.likelihood import likelihood_group
from bayes_irl.dynamics.model import dynamics_stages
from bayes_irl.results.advice import Advice
from bayes_irl.results.assembly import assemble
from bayes_irl.results.calibration import Calibration
from bayes_irl.results.result import Result
from bayes_irl.results.verdicts import Shortfalls
from bayes_irl.rewards.families import parameters_of
from bayes_irl.screening import remarks
from bayes_irl.screening.advice import Goal, advise
from bayes_irl.screening.calibration import calibrate_fitted
from bayes_irl.screening.checks import (
    check_coverage,
    check_fit,
    check_mixing,
    check_prior,
    check_sampler,
)
from bayes_irl.screening.explanation import explanation_group
from bayes_irl.screening.inputs import Inputs
from bayes_irl.screening.replicates import replicate
from bayes_irl.screening.shortfalls import Findings, certified, is_steady
from bayes_irl.uncertainty.intervals import Span


class Screened(NamedTuple):
    """A fresh result's `Source`."""

    inputs: Inputs
    found: Findings
    rewards: Mapping[str, Any]

    def calibrate(self, **options: Any) -> Calibration:
        return calibrate_fitted(self.inputs, self.found.fitted, self.rewards, **options)

    def certified(self, delta: float) -> Shortfalls:
        return certified(self.inputs, self.found, delta)

    def more_episodes(
        self, epsilon: float | None, reward: int | None, log: str, gain: np.ndarray
    ) -> Advice:
        return advise(self.inputs, self.found, Goal(epsilon, reward), log, gain)


def result_of(
    inputs: Inputs, found: Findings, rewards: Mapping[str, Any], more: Sequence[Check] = ()
) -> Result:
    evidence, problem, model, settings = inputs
    caty, fitted, scale, witness, mixing, job, drawn, trivial, shortfalls = found
    empirical, optimum = caty.empirical, job.guard.optimum
    mean, policy = fitted.mean, witness.policy
    proved, replicates, why = side_by_side(
        lambda: certified(inputs, found, settings.delta),
        lambda: replicate(evidence, problem, fitted, empirical.episodes.length, settings),
        lambda: explanation_group(problem, optimum, mean, policy, job.uncovered, scale, trivial),
    )
    checks = [
        *check_fit(replicates, problem),
        *check_sampler(fitted),
        *check_mixing(mixing, evidence.expert, settings.horizon),
    ]
    if fitted.transitions.visits is not None:
        uncovered, cases = empirical.uncovered, shortfalls.caty
        if evidence.branches is not None:  # rules cover pairs that the log does not
            uncovered = fitted.transitions.visits == 0
            cases = Span(*(np.median(case, axis=0) for case in shortfalls.cases))
        checks += check_coverage(uncovered, evidence, cases, settings)
    checks += check_prior(problem, optimum, fitted, scale, shortfalls.guard, settings)
    groups = [
        *replicates.groups(problem.names),
        *fitted.groups,
        ("coverage", _coverage_group(inputs, fitted)),
        ("explanation", why),
        *_parameter_groups(rewards),
    ]
    if drawn.log_likelihood is not None:
        groups.append(("log_likelihood", likelihood_group(drawn.log_likelihood)))
    return assemble(
        problem.names,
        proved,
        settings,
        unit=scale.unit,
        trivial=trivial,
        optimal_return=problem.reported(drawn.returns.optimal),
        expert_return=problem.reported(drawn.returns.expert),
        about=remarks.about(evidence, model, rewards),
        remarks=[
            *remarks.on_logs(evidence.logs, job.guard, bool(empirical.episodes.ended.all())),
            *remarks.on_rewards(inputs, caty, scale, trivial),
            *remarks.on_rules(evidence, caty, why["visits"].to_numpy()),
            *remarks.on_certificate(caty.inputs, caty, is_steady(inputs, mixing)),
        ],
        checks=[*checks, *more],
        groups=groups,
        labels=(evidence.space.states, evidence.space.actions),
        source=Screened(inputs, found, dict(rewards)),
    )


def _coverage_group(inputs: Inputs, fitted: Fitted) -> xr.Dataset:
    """Under a `Dynamics`, `ruled` marks the pairs whose outcomes it knows, or has learned."""
    evidence, horizon, visits = inputs.evidence, inputs.settings.horizon, fitted.transitions.visits
    seen = count_transitions(
        evidence.pooled, evidence.space, dynamics_stages(inputs.model, horizon)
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
