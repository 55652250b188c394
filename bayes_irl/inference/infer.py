"""The front door of the second job: which reward, and how sure can I be?"""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_irl._util.checks import check_table, failures
from bayes_irl._util.threads import check_progress, one_blas_thread
from bayes_irl.data.log import Log
from bayes_irl.inference import checks, description, summary
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.prediction import best_values, policy_table
from bayes_irl.inference.result import Fit, Inference
from bayes_irl.inference.specification import specify
from bayes_irl.inference.workflow import posterior_groups
from bayes_irl.results.estimation import Estimation, said_once
from bayes_irl.uncertainty.options import check_executor


def infer(
    expert: Log | Mapping[Hashable, Log],
    reward: Any,
    *,
    parameters: Iterable[str] | Mapping[str, Any],
    horizon: int | None = None,
    discount: float | str | None = None,
    temperature: float | str = 1.0,
    vary: Iterable[str] | None = None,
    types: int | None = None,
    shares: Iterable[str] | None = None,
    behavior: Log | None = None,
    legal: Any = None,
    model: Any = None,
    delta: float = 0.05,
    draws: int = 1000,
    seed: int = 0,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Inference:
    """Find a reward's parameters from the decisions of a soft-optimal (logit) expert.

    The intervals allow for what the logs leave unknown of the dynamics, and for episodes that
    differ from each other.

    Args:
        expert: The expert's decisions from `read_log`, or the dictionary from `read_logs`.
        reward: A formula in columns and parameters, or a JAX function whose arguments are named
            after them. It need not be linear.
        parameters: The parameters' names, or a mapping from each to its prior: a NumPyro
            distribution, text such as "Normal(0, 10)", or None for a weak default.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount, or the name of a parameter. Give this, `horizon` or both, unless
            the log has no state.
        temperature: The scale of its noise, or the name of a parameter.
        vary: The parameters that differ. Without `types` they are normal over people, or over the
            groups in `expert`. A person is a cluster, or else an episode.
        types: How many hidden kinds of people there are. By default all the reward's parameters
            differ between them.
        shares: Formulas, read at a person's first decision, in which the types' log-odds are
            linear.
        behavior: A second log, of any policy. It informs the transitions alone.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        model: The model of the dynamics, as in `screen`.
        delta: The probability of error allowed at each end of an interval.
        draws: Posterior draws, rounded up to fill four chains. 0 gives only the maximum
            likelihood and its standard errors.
        seed: The same seed gives the same result.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
        executor: Any `concurrent.futures` executor, to share out the draws.

    Returns:
        The estimates with their intervals and checks. Its `what_if` predicts the effect of changes.
    """
    spec = specify(
        expert, reward, parameters, vary=vary, types=types, shares=shares, horizon=horizon,
        discount=discount, temperature=temperature, behavior=behavior, legal=legal, model=model,
        delta=delta, draws=draws, seed=seed,
    )  # fmt: skip
    check_executor(executor)
    analysis = Analysis(spec, check_progress(progress), executor)
    with one_blas_thread():
        roots = summary.error_roots(analysis)
        return Inference(_estimation(analysis, roots), _fit(analysis, roots), analysis, {})


def _estimation(analysis: Analysis, roots: list[summary.Quantities]) -> Estimation:
    spec = analysis.spec
    people = summary.people_draws(analysis) if spec.normal else None
    tables, choices = summary.tables(analysis, roots, people), checks.compare_choices(analysis)
    table, every = tables["table"], list(checks.fit_checks(analysis))
    if spec.draws and (closed := np.isfinite(table["se"].to_numpy())).any():
        theta = summary.quantities(analysis, analysis.draws.points).theta
        every.append(checks.monte_carlo_check(theta[:, closed], spec.delta))
    every += checks.choice_checks(choices, analysis.estimate.surface.joint is not None)
    notes, checked = _notes(analysis, table), check_table(every)
    doubts = " ".join(failures(checked)["message"])
    for name in tables.keys() - {"membership"}:
        tables[name]["note"] = (tables[name]["note"] + " " + doubts).str.strip()
    return Estimation(
        **tables,
        checks=checked,
        choices=choices,
        log_likelihood=float(analysis.estimate.value),
        notes=notes,
        assumptions=description.assumptions(analysis),
        about=description.about(analysis),
        delta=spec.delta,
        tree=xr.DataTree.from_dict(posterior_groups(analysis, table, people)),
    )


def _notes(analysis: Analysis, table: pd.DataFrame) -> tuple[str, ...]:
    log = analysis.spec.expert
    notes = [*table["note"], *analysis.identification.notes.values(), *log.notes]
    if late := len(log) - len(analysis.problem.decisions):
        notes.insert(0, f"{late:,} decisions lie beyond the horizon, and are left out.")
    return tuple(said_once(notes))


def _fit(analysis: Analysis, roots: list[summary.Quantities]) -> Fit:
    found, space = analysis.identification, analysis.problem.environment.evidence.space
    return Fit(
        mode=best_values(analysis),
        policy=policy_table(analysis),
        states=space.states,
        actions=space.actions,
        unsure=tuple(np.array(analysis.spec.names)[found.lost | found.open].tolist()),
        hessian=roots[0].theta,
        clustered=roots[1].theta,
    )
