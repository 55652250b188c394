"""The front door of the second job: which reward, and how sure can I be?"""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl._util.progress import check_progress, progress_bar
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.inference import checks, summary
from bayes_irl.inference.attenuation import find_attenuation
from bayes_irl.inference.checks import Diagnostic
from bayes_irl.inference.draws import DrawJob, ParameterDraws, generator, run_draws, widening
from bayes_irl.inference.identification import identify
from bayes_irl.inference.likelihood import Decisions, Likelihood, count_rows, make_chooser
from bayes_irl.inference.maximum import (
    Maximum,
    maximise,
    posterior_surface,
    small_steps,
    standard_errors,
)
from bayes_irl.inference.question import (
    Environment,
    Fit,
    Question,
    ask,
    evidence_of,
    fit_dynamics,
    is_known,
)
from bayes_irl.inference.result import Inference
from bayes_irl.inference.sampling import find_mode, quadratic_at, sample
from bayes_irl.inference.surface import Local, observed_information, scatter
from bayes_irl.results.estimation import Estimation
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.parametric import ParametricTerm, parametric_terms
from bayes_irl.uncertainty.options import check_executor

_LEAST_POOL = 400
_MOST_LIKELIHOODS = 20_000_000  # draws x episodes


def infer(
    expert: Log | Mapping[Hashable, Log],
    reward: Any,
    *,
    parameters: Iterable[str] | Mapping[str, Any],
    horizon: int | None = None,
    discount: float | str | None = None,
    temperature: float | str = 1.0,
    vary: Iterable[str] | None = None,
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
        discount: Its discount, or the name of a parameter. Give this, `horizon` or both.
        temperature: The scale of its noise, or the name of a parameter.
        vary: The parameters that differ between the groups in `expert`, partially pooled.
        behavior: A second log, of any policy. It informs the transitions alone.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        model: The model of the dynamics, as in `screen`.
        delta: The probability of error allowed at each end of an interval.
        draws: Posterior draws, rounded up to fill four chains. 0 gives only the maximum
            likelihood and its standard errors.
        seed: The same seed gives the same result.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
        executor: Any `concurrent.futures` executor, to share out the draws of the dynamics.

    Returns:
        The estimates with their intervals and checks. Its `what_if` predicts the effect of changes.
    """
    question = ask(
        expert, reward, parameters, vary, horizon=horizon, discount=discount,
        temperature=temperature, behavior=behavior, legal=legal, model=model, delta=delta,
        draws=draws, seed=seed,
    )  # fmt: skip
    check_executor(executor)
    progress = check_progress(progress)
    evidence = evidence_of(question)
    _check_size(question, evidence)
    domain = Domain(evidence.space, question.horizon, evidence.playable)
    terms = _terms(question, domain)
    with threadpool_limits(1, "blas"):  # the matrices are small, and BLAS's threads only spin
        environment = fit_dynamics(question, evidence, progress)
        estimation, fit = _fit(question, environment, domain, terms, executor, progress)
    return Inference(estimation, fit, question, {}, environment)


def _check_size(question: Question, evidence: Evidence) -> None:
    (states, actions), count = evidence.space.shape, len(question.names)
    if not (evidence.legal[evidence.expert.state].sum(axis=1) > 1).any():
        raise InputError(
            "The expert never had two actions to choose from, so the log says nothing of the "
            "reward. Declare the actions that it never played with read_log(..., actions=)."
        )
    cells = (1 if evidence.layered else question.horizon or 1) * states * actions
    logged = min(cells, len(evidence.expert) * actions) * question.group_count
    check_memory(
        8.0 * (count + 1) * (4 * cells + 6 * logged) + 32.0 * cells * question.group_count,
        f"Inferring {count:,} parameters on {states:,} states and {actions:,} actions",
        "Merge states (bins=), or lower the horizon.",
    )


def _terms(question: Question, domain: Domain) -> list[ParametricTerm]:
    terms = parametric_terms(question.reward, question.names, domain, "reward")
    used = {question.temperature, question.discount}.union(*(term.uses for term in terms))
    for name in (name for name in question.names if name not in used):
        raise InputError(
            f"The parameter {name!r} is not used. Put it in the reward, name it in temperature= or "
            "discount=, or remove it from parameters=."
        )
    return terms


class _Posterior(NamedTuple):
    mode: Local
    drawn: ParameterDraws
    diverging: np.ndarray
    sampler: str
    least_curvature: np.ndarray | None
    swamped: np.ndarray | bool  # for each parameter, by the noise in the dynamics
    faults: list[Diagnostic]  # of the draws
    checks: list[Diagnostic]


def _posterior(
    question: Question,
    environment: Environment,
    decisions: Decisions,
    maximum: Maximum,
    executor: Executor | None,
    bar: tqdm,
) -> _Posterior:
    surface, mode = find_mode(*posterior_surface(question, maximum))
    if not np.isfinite(mode.value):
        raise InputError("The priors rule out the reward that fits best. Widen them.")
    chooser = replace(surface.likelihood.chooser, guess=mode.expansion.values[0].copy())
    surface = replace(surface, likelihood=surface.likelihood._replace(chooser=chooser))
    quadratic, rng = quadratic_at(mode, surface.priors), generator(question.seed, 0)
    pool = sample(surface, quadratic, max(question.draws, _LEAST_POOL), rng, bar)
    hessian = observed_information(surface, mode, small_steps(maximum, mode))
    widen = widening(mode, hessian, scatter(decisions, mode, np.linalg.inv(mode.precision)))
    few = question.draws * decisions.by_episode.shape[0] <= _MOST_LIKELIHOODS
    fitted = None if is_known(environment.fitted) else environment.fitted
    noise = find_attenuation(surface, mode, fitted, question.seed)
    job = DrawJob(
        surface,
        mode,
        quadratic,
        pool.z,
        widen,
        widen.factors(question.draws, rng),
        noise,
        fitted,
        decisions.by_episode if few else None,
        question.seed,
    )
    drawn, diverging = run_draws(job, executor, bar), pool.diverging[: question.draws]
    coordinates = np.column_stack([drawn.point, drawn.log_sd])
    faults = list(checks.sampler_checks(coordinates, pool.diverging, drawn.matched))
    others = list(checks.cluster_checks(widen, decisions.by_cluster.shape[0]))
    swamped = noise.swamped[: len(question.names)]
    if fitted:
        faults.append(checks.noise_check(noise, np.array(question.names)[swamped].tolist()))
    curvature = surface.least_curvature
    return _Posterior(mode, drawn, diverging, pool.sampler, curvature, swamped, faults, others)


def _no_posterior(maximum: Maximum) -> _Posterior:
    none = np.zeros((0, *maximum.top.theta.shape))
    return _Posterior(maximum.top, ParameterDraws(*[none] * 6), none, "", None, False, [], [])


def _fit(
    question: Question,
    environment: Environment,
    domain: Domain,
    terms: list[ParametricTerm],
    executor: Executor | None,
    progress: bool | None,
) -> tuple[Estimation, Fit]:
    evidence, space = environment.evidence, domain.space
    decisions = count_rows(evidence, question.horizon, question.group)
    rows, options = (
        decisions.rows,
        {"discount": question.discount, "temperature": question.temperature},
    )
    chooser = make_chooser(terms, question.names, domain, evidence, **options)
    maximum = maximise(question, terms, Likelihood(chooser, rows, environment.fitted.mean.kernel))
    offered = rows.legal[rows.counts.any(axis=(0, 2))].any(axis=0)
    never = space.actions[offered & ~rows.counts.any(axis=(0, 1))].tolist()
    found = identify(question, maximum, rows, [f"action {label!r}" for label in never])
    posterior = _no_posterior(maximum)
    if question.draws:
        with progress_bar(progress, "plan", total=question.draws) as bar:
            posterior = _posterior(question, environment, decisions, maximum, executor, bar)

    mode, drawn = posterior.mode, posterior.drawn
    message = "The search for the maximum did not converge, so mle and se may be wrong."
    faults = [checks.judged("maximum", maximum.converged, 1, 1, message), *posterior.faults]
    fits = np.exp(mode.expansion.log_probability), *drawn.probability
    choices = checks.compare_choices(question, domain, decisions, fits)
    every = [
        *faults,
        *posterior.checks,
        *checks.dynamics_checks(question, environment, decisions),
        *checks.choice_checks(choices, not is_known(environment.fitted)),
    ]
    notes = summary.parameter_notes(question, found, drawn, posterior.least_curvature)
    doubts = [fault.message for fault in faults if not fault.passed]
    notes = {name: doubts + sentences for name, sentences in notes.items()}
    errors = standard_errors(maximum, decisions)
    table, groups = summary.tables(
        question, maximum, errors, found, drawn.theta, posterior.swamped, notes
    )
    sentences = [*(x for some in notes.values() for x in some), *(x.message for x in every)]
    if late := len(evidence.expert) - len(decisions.cell):
        sentences.append(f"{late:,} decisions lie beyond the horizon, and are left out.")
    estimation = Estimation(
        table=table,
        groups=groups,
        checks=pd.DataFrame(every),
        choices=choices,
        log_likelihood=maximum.top.value,
        notes=tuple(filter(None, dict.fromkeys([*sentences, *question.expert.notes]))),
        about=summary.about(question, posterior.sampler),
        delta=question.delta,
        tree=xr.DataTree.from_dict(summary.arviz_groups(question, drawn, posterior.diverging)),
    )
    doubted = (found.lost | found.open).all(axis=0) | posterior.swamped
    decided = evidence.decided(mode.expansion.log_policy.shape[1])
    return estimation, Fit(
        mode=mode.theta[1:].copy(),
        draws=drawn.theta[:, 1:],
        edges=found.edges,
        policy=np.exp(mode.expansion.log_policy) * decided[..., None],
        states=space.states,
        actions=space.actions,
        unsure=tuple(np.array(question.names)[doubted].tolist()),
        doubts=(*doubts, *checks.misfit(every)),
    )
