"""Puts a screen's numbers, checks and remarks together as a `Result`."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool

from bayes_irl import __version__
from bayes_irl.caty import certificate
from bayes_irl.data.counts import count_decisions
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.posterior.likelihood import likelihood_group
from bayes_irl.results.result import Result
from bayes_irl.results.settings import Settings, describe_model
from bayes_irl.results.storage import Record
from bayes_irl.results.verdicts import (
    PerDraw,
    PerReward,
    Shortfalls,
    drawn_noncompatibility,
    epsilons,
    make_table,
    posterior_group,
    reward_coordinate,
)
from bayes_irl.rewards.families import parameters_of
from bayes_irl.rewards.task import settle
from bayes_irl.screening.analysis import Analysis
from bayes_irl.screening.checks import Check, check_assumptions, check_estimates, check_fit
from bayes_irl.screening.explanation import explanation_group
from bayes_irl.screening.replicates import replicate

_TRIVIAL = "All policies tie under this reward, so its verdict says nothing about the expert."
_FITTED = "Episodes are cut off, so CATY takes the expert's return from the fitted model."
_FITTED_ENTROPY = "No episode shows entropy, so CATY takes the expert's return from its counts."
_UNREACHED = (
    "The expert's log reaches {:,} of the {:,} stages, and it may do anything after them: if it "
    "does not mind the stage, set policy_by_stage to false."
)
_COARSE = (
    "This reward's values are so large beside the threshold that rounding may hide part of C: "
    "remove any offset, and use legal in place of a huge penalty."
)
_NO_UNIT = (
    "Random play ties with the best policy on the mean model, so there is no unit to measure C "
    "in: use the absolute scale."
)
_UNCERTIFIED = "No certificate applies {}, so the certified bounds are [0, inf]."


def assemble(
    names: pd.Index,
    found: Shortfalls,
    settings: Settings,
    *,
    unit: PerReward,
    trivial: Bool[np.ndarray, " reward"],
    optimal_return: PerDraw,
    expert_return: PerDraw,
    about: dict[str, Any],
    remarks: Sequence[tuple[str, Any]] = (),
    checks: Sequence[Check] = (),
    groups: Sequence[tuple[str, xr.Dataset]] = (),
    labels: tuple[pd.Index, pd.Index] | None = None,
    source: Analysis | None = None,
) -> Result:
    """A remark is a sentence and the rewards that it is about: a mask, or True for all.

    `about` holds texts for the report, such as "expert", "behavior", "model" and "rewards".
    Groups of one name are merged.
    """
    table = make_table(names, found, settings, unit=unit, trivial=trivial)
    checks = [*checks, *check_estimates(found, table, settings)]
    said: list[list[str]] = [[] for _ in names]
    failed = [
        (check.message, True if check.reward is None else np.arange(len(names)) == check.reward)
        for check in checks
        if not check.passed
    ]
    for sentence, where in [(_TRIVIAL, trivial), *failed, *remarks]:
        for reward in np.flatnonzero(np.broadcast_to(where, len(names))):
            said[reward].append(sentence)

    returns = {"optimal_return": optimal_return, "expert_return": expert_return}
    coords = {"reward": reward_coordinate(names)}
    guard = {
        "floor": (("guard_draw", "reward"), found.guard.least),
        "ceiling": (("guard_draw", "reward"), found.guard.most),
    }
    merged = {
        "posterior": posterior_group(names, drawn_noncompatibility(found, settings) | returns),
        "table": xr.Dataset({key: ("reward", table[key].to_numpy()) for key in table}, coords),
        "guard": xr.Dataset(guard, coords),
    }
    for name, group in groups:
        merged[name] = merged[name].merge(group) if name in merged else group
    record = Record(
        names=names,
        labels=labels,
        settings=settings,
        notes=[list(dict.fromkeys(sentences)) for sentences in said],
        checks=checks,
        epsilons=epsilons(found, settings),
        about=about | {"versions": _versions()},
    )
    return Result(record, xr.DataTree.from_dict(merged), source)


def _versions() -> dict[str, str]:
    others = ("numpy", "jax", "numpyro", "arviz")
    return {"bayes_irl": __version__} | {name: version(name) for name in others}


def result_of(analysis: Analysis, rewards: Mapping[str, Any]) -> Result:
    evidence, problem, drawn = analysis.inputs.evidence, analysis.problem, analysis.drawn
    found, replicates = analysis.certified(analysis.settings.delta), replicate(analysis)
    groups = [
        *replicates.groups(problem.names),
        *analysis.fitted.groups,
        ("coverage", _coverage_group(analysis)),
        ("explanation", explanation_group(analysis)),
    ]
    if "log_likelihood" in drawn:
        groups.append(("log_likelihood", likelihood_group(drawn["log_likelihood"])))
    if (parameters := parameters_of(rewards)) is not None:
        coords = {"parameter": np.array([str(name) for name in parameters], object)}
        numbers = parameters.apply(pd.to_numeric, errors="coerce").to_numpy(float)
        values = {"value": (("reward", "parameter"), numbers)}
        groups.append(("parameters", xr.Dataset(values, coords)))
    return assemble(
        problem.names,
        found,
        analysis.settings,
        unit=analysis.unit,
        trivial=analysis.trivial,
        optimal_return=settle(problem.task, drawn["optimal"]),
        expert_return=settle(problem.task, drawn["expert"]),
        about=_about(evidence, analysis.inputs.model, rewards),
        remarks=_remarks(analysis),
        checks=[*check_fit(replicates, problem), *check_assumptions(analysis)],
        groups=groups,
        labels=(evidence.space.states, evidence.space.actions),
        source=analysis,
    )


def _about(evidence: Evidence, model: Any, rewards: Mapping[str, Any]) -> dict[str, Any]:
    logs = {
        role: f"{log.source}: {len(log):,} decisions in {len(log.episodes):,} episodes, "
        f"of which {log.terminated.sum():,} end the process"
        for role, log in zip(("expert", "behavior"), evidence.logs, strict=False)
    }
    formulas = {str(name): str(form) for name, form in rewards.items() if isinstance(form, str)}
    legal = f"{evidence.playable.sum():,} state-action pairs can be played"
    return logs | {"legal": legal, "model": describe_model(model), "rewards": formulas}


def _remarks(analysis: Analysis) -> list[tuple[str, Any]]:
    task, evidence = analysis.problem.task, analysis.inputs.evidence
    remarks: list[tuple[str, Any]] = [(note, True) for log in evidence.logs for note in log.notes]
    if late := np.count_nonzero(evidence.expert.stage >= (task.horizon or np.inf)):
        sentence = f"{late:,} of the expert's decisions lie beyond the horizon, and are not judged."
        remarks.append((sentence, True))
    guard, settings = analysis.job.guard, analysis.settings
    if (
        guard.decisions is not None
        and guard.unreached.any()
        and not analysis.empirical.episodes.ended.all()
    ):
        remarks.append((_UNREACHED.format(guard.unreached.argmax(), task.horizon), True))
    lost = analysis.problem.rounding(analysis.caty.expert)
    coarse = analysis.in_scale(
        lost * (analysis.unit > 0) if settings.scale == "relative" else lost
    ) > 0.01 * (settings.threshold or np.inf)
    remarks.append((_COARSE, coarse & (settings.objective != "ratio")))
    remarks.append(
        (_NO_UNIT, (analysis.unit == 0) & ~analysis.trivial & (settings.scale == "relative"))
    )
    plain = task.temperature is None
    remarks.append((_FITTED if plain else _FITTED_ENTROPY, analysis.caty.fitted))
    why = "without a horizon or a discount" if plain else "to the entropy objective"
    return [*remarks, (_UNCERTIFIED.format(why), not certificate.applies(task))]


def _coverage_group(analysis: Analysis) -> xr.Dataset:
    evidence, axes = analysis.inputs.evidence, ("state", "action")
    counts = {
        "transitions": (axes, analysis.empirical.seen.visits.sum(axis=0)),
        "decisions": (axes, count_decisions(evidence.expert, analysis.settings.horizon)[0]),
        "playable": (axes, evidence.playable),
    }
    return xr.Dataset(counts)
