"""What the expert would do if things changed.

In each draw of the dynamics and the parameters, the expert plans again, before the change and
after it. An outcome f is then Σ d(s, a) E f, where d is the undiscounted occupancy of that policy
from the start. Divided by Σ d, the expected number of decisions, it is the mean per decision.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.compiled import compiled
from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.progress import progress_bar
from bayes_irl._util.wording import figure
from bayes_irl.data.counts import count_decisions, first_rows
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.dynamics.model import check_model
from bayes_irl.inference.identification import listed
from bayes_irl.inference.likelihood import Chooser, make_chooser
from bayes_irl.inference.question import (
    Environment,
    Fit,
    Question,
    check_name,
    evidence_of,
    fit_dynamics,
    is_known,
)
from bayes_irl.inference.sampling import BATCH, model_of
from bayes_irl.inference.summary import quantiles
from bayes_irl.planning import planner
from bayes_irl.planning.kernel import Kernel
from bayes_irl.results.estimation import WhatIf
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.masks import legal_mask
from bayes_irl.rewards.parametric import (
    ParametricTask,
    check_finite,
    parametric_task,
    parametric_terms,
    table_term,
)

Cases = Float[np.ndarray, "case group parameter"]
"""The best fit, then the fits at the parameters' bounds, then the draws."""

_ENDLESS = 1e7  # expected decisions


def what_if(
    question: Question,
    environment: Environment,
    fit: Fit,
    outcomes: Any,
    changes: dict[str, Any],
    over: str,
) -> WhatIf:
    """`changes` holds those of `parameters`, `reward`, `model` and `legal` that were given."""
    over = choice(over, "over", ("episode", "long-run"))
    if not isinstance(outcomes, Mapping) or not outcomes:
        raise InputError('outcomes must map names to formulas, as in {"stops": "action == 1"}.')
    check_names(outcomes)
    cases = np.concatenate([fit.mode[None], fit.edges, fit.draws])
    with threadpool_limits(1, "blas"):
        sides = [_side(question, environment, outcomes, cases)]
        if changes:
            changed, moved = _changed(question, cases, changes)
            after = _environment_after(question, environment, changes)
            sides.append(_side(changed, after, outcomes, moved, changes.get("parameters", ())))
        totals = _totals(sides, question.seed, 1 + len(fit.edges), over)
    before, after_it = totals[0], totals[-1]
    values = np.stack([before, after_it, after_it - before], axis=1)
    table = _table(values[..., :-1], 1 + len(fit.edges), question.delta)
    table.index = pd.Index(list(outcomes), name="outcome", tupleize_cols=False)
    unlogged = (
        values[-len(fit.draws) :, :2, -1].mean(axis=0) if len(fit.draws) else values[0, :2, -1]
    )
    note = " ".join([*fit.doubts, _unlogged_note(*unlogged), *_unsure_note(fit.unsure)])
    return WhatIf(table.assign(note=note), _in_words(changes), over, question.delta)


def _changed(question: Question, cases: Cases, changes: dict[str, Any]) -> tuple[Question, Cases]:
    """All the new values are computed from the old ones."""
    given = changes.get("parameters", {})
    if not isinstance(given, Mapping):
        raise InputError('parameters must map names to numbers or formulas, as in {"rc": "rc/2"}.')
    old = dict(zip(question.names, np.moveaxis(cases, -1, 0), strict=True))
    new = dict(old)
    for name, value in given.items():
        what = f"the new value of {check_name(name)!r}"
        if isinstance(value, str):
            formula = Formula(value, what)
            for unknown in sorted(formula.names - old.keys()):
                formula.refuse(f"there is no parameter {unknown!r}. {suggest(unknown, old)}")
            new[name] = formula.evaluate(old)
        else:
            new[name] = np.full(cases.shape[:2], number(value, what, least=-np.inf))
    named: dict[str, Any] = {
        key: key
        for key in ("discount", "temperature")
        if key in new.keys() - old.keys() and not isinstance(getattr(question, key), str)
    }
    changed = replace(
        question, names=tuple(new), reward=changes.get("reward", question.reward), **named
    )
    if isinstance(changed.temperature, str) and not (new[changed.temperature] > 0).all():
        raise InputError(f"{changed.temperature} is the temperature, so it must stay above 0.")
    if isinstance(changed.discount, str) and (abs(new[changed.discount] - 0.5) > 0.5).any():
        raise InputError(f"{changed.discount} is the discount, so it must stay between 0 and 1.")
    return changed, np.stack(list(new.values()), axis=-1)


def _environment_after(
    question: Question, environment: Environment, changes: dict[str, Any]
) -> Environment:
    """The same draws of the dynamics, unless the model changes or more actions become legal."""
    legal, old = changes.get("legal"), environment.evidence
    if legal is not None and (legal_mask(legal, old.space) & ~old.legal)[old.space.goes_on].any():
        both = isinstance(legal, str) and isinstance(question.legal, str)
        question = replace(question, legal=f"({question.legal}\n) or ({legal}\n)" if both else None)
    elif "model" not in changes:
        return environment if legal is None else _restricted(environment, legal)
    question = replace(question, model=check_model(changes.get("model", question.model)))
    try:
        environment = fit_dynamics(question, evidence_of(question))
    except InputError as error:
        environment = _without_transitions(question, error)
    return environment if legal is None else _restricted(environment, legal)


def _without_transitions(question: Question, error: InputError) -> Environment:
    """New dynamics may contradict the log, provided that they have nothing to learn from it."""

    def blank(log: Log) -> Log:
        unknown = np.full_like(log.next_state, UNKNOWN)
        return replace(log, next_state=unknown, terminated=np.zeros_like(log.terminated))

    question = replace(question, expert=blank(question.expert), behavior=None)
    try:
        environment = fit_dynamics(question, evidence_of(question))
    except InputError:
        raise error from None
    if not is_known(environment.fitted):
        raise InputError(
            f"{error} New dynamics that contradict the log cannot be learned from it: give all "
            "their probabilities."
        )
    return environment


def _restricted(environment: Environment, legal: Any) -> Environment:
    evidence = environment.evidence
    mask, space = legal_mask(legal, evidence.space), evidence.space
    stuck = mask.sum(axis=1) == 0
    if (stuck & space.goes_on).any():
        state = label(space.states, (stuck & space.goes_on).argmax())
        raise InputError(f"legal leaves no action in state {state!r}. Allow at least one.")
    return environment._replace(evidence=replace(evidence, legal=mask | stuck[:, None]))


class _Side(NamedTuple):
    """Before or after the change. `outcomes` end with the unlogged pairs and the decisions."""

    chooser: Chooser
    outcomes: ParametricTask
    environment: Environment
    cases: Cases
    start_shares: Float[np.ndarray, "group state"]


def _side(
    question: Question, environment: Environment, outcomes: Any, cases: Cases, changed: Any = ()
) -> _Side:
    evidence, names = environment.evidence, question.names
    domain = Domain(evidence.space, question.horizon, evidence.playable)
    forms = {"reward": question.reward} | {f"outcome {k!r}": form for k, form in outcomes.items()}
    terms = [parametric_terms(form, names, domain, what) for what, form in forms.items()]
    for what, some in zip(forms, terms, strict=True):
        values = dict(zip(names, cases[0, 0], strict=True))
        check_finite(some, values, what, "Use where(condition, a, b) to avoid that.")
    used = {question.temperature, question.discount}.union(*(t.uses for x in terms for t in x))
    for name in (name for name in changed if name not in used):
        raise InputError(
            f"parameters= changes {name!r}, which nothing uses. "
            f"{suggest(name, [other for other in names if other in used])}"
        )
    unlogged = count_decisions(evidence.pooled)[0] == 0
    tables = [[table_term(table, domain)] for table in (unlogged, np.ones_like(unlogged))]
    task = parametric_task(
        terms[1:] + tables, domain, evidence.legal, evidence.support, discount=1.0, temperature=None
    )
    options = {"discount": question.discount, "temperature": question.temperature}
    chooser = make_chooser(terms[0], names, domain, evidence, **options)
    return _Side(chooser, task, environment, cases, _start_shares(question, evidence.expert))


def _start_shares(question: Question, log: Log) -> Float[np.ndarray, "group state"]:
    """Each group's share of the episodes that start in a state, or of all if none does."""
    first, counts = first_rows(log), np.zeros((question.group_count, len(log.states)))
    group = 0 if question.group is None else question.group[log.episode[first]]
    np.add.at(counts, (group, log.state[first]), 1)
    counts = np.where(counts.any(axis=0), counts, counts.sum(axis=1, keepdims=True))
    return counts / counts.sum(axis=0)


@compiled
def _expected(
    chooser: Chooser, outcomes: ParametricTask, kernel: Kernel, theta: Array, starts: Array
) -> Float[Array, "case outcome"]:
    def of_group(parts: tuple[Array, Array]) -> Array:
        policy = jnp.exp(chooser.log_policy(parts[0], kernel)[0])
        task = outcomes.at(dict(zip(chooser.names, parts[0], strict=True)))
        return planner.policy_return(task, kernel, policy, parts[1])

    cases, groups, count = theta.shape
    found = jax.lax.map(of_group, (theta.reshape(-1, count), jnp.tile(starts, (cases, 1))))
    return found.reshape(cases, groups, -1).sum(axis=1)


def _totals(
    sides: list[_Side], seed: int, fixed: int, over: str
) -> Float[np.ndarray, "side case outcome"]:
    """The first `fixed` cases are taken at the mean dynamics. The last outcome is a share."""
    posteriors = {side.environment.fitted for side in sides}
    with jax.enable_x64(True):
        tasks = [jax.device_put((side.chooser, side.outcomes)) for side in sides]

        def expected(cases: Any, models: dict[Fitted, Draw]) -> np.ndarray:
            parts = []
            for side, task in zip(sides, tasks, strict=True):
                model = models[side.environment.fitted]
                starts = side.start_shares * np.asarray(model.start)
                parts.append(_expected(*task, model.kernel, side.cases[cases], starts))
            return np.stack(parts)

        means = {fitted: fitted.mean for fitted in posteriors}
        found = [expected([case] * BATCH, means)[:, :1] for case in range(fixed)]
        if over == "episode" and found[0][:, 0, -1].max() > _ENDLESS:
            raise InputError(
                'An episode may never end here, so its sum has no value. Use over="long-run" for '
                "the mean per decision, or give infer a horizon."
            )
        batches = np.arange(fixed, len(sides[0].cases)).reshape(-1, BATCH)
        for index, cases in enumerate(progress_bar(None, "plan", batches)):
            models = {each: each.draw(seed, model_of(index, each)) for each in posteriors}
            found.append(expected(cases, models))
    totals = np.concatenate(found, axis=1)
    if failed := (~np.isfinite(totals)).any(axis=(0, 2)).sum():
        raise InputError(
            f"The reward or an outcome has no finite value in {failed:,} of the draws. "
            "Use where(condition, a, b), or priors that keep it finite."
        )
    shares = totals[..., :-1] / totals[..., -1:]
    return shares if over == "long-run" else np.dstack([totals[..., :-2], shares[..., -1]])


def _table(values: Float[np.ndarray, "case 3 outcome"], fixed: int, delta: float) -> pd.DataFrame:
    """The intervals also reach the outcomes at the bounds of a parameter that has only bounds."""
    median, lower, upper = quantiles(values[fixed:], delta)
    for edge in values[1:fixed]:
        lower, upper = np.minimum(lower, edge), np.maximum(upper, edge)
    median = np.where(np.isnan(median), values[0], median)
    return pd.DataFrame({
        side + end: column[at]
        for at, side in enumerate(("before", "after", "change"))
        for end, column in (("", median), ("_lower", lower), ("_upper", upper))
    })  # fmt: skip


def _unlogged_note(before: float, after: float) -> str:
    before_text, after_text = (
        f"{figure(100 * share, 2)}%" if share >= 1e-4 else "0%" for share in (before, after)
    )
    return (
        f"After the change, {after_text} of the decisions are of states and actions that the log "
        f"never shows together ({before_text} before)."
    ) + " There the answer rests on the model alone." * bool(after > 0.05)


def _unsure_note(unsure: tuple[str, ...]) -> list[str]:
    if not unsure:
        return []
    return [
        f"The log does not settle {listed(list(unsure))}, so a change that depends on "
        f"{'it' if len(unsure) == 1 else 'them'} rests on the prior."
    ]


def _in_words(changes: dict[str, Any]) -> str:
    words = [f"{name} = {value}" for name, value in changes.get("parameters", {}).items()]
    for name in ("reward", "legal"):
        if name in changes:
            form = changes[name]
            words.append(f"{name} is {form}" if isinstance(form, str) else f"{name} changes")
    if "model" in changes:
        words.append(f"the dynamics are {check_model(changes['model'])!r}")
    return "; ".join(words) or "nothing changes"
