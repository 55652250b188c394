"""What a what-if changes: the parameters, the reward, the dynamics, what is legal, and covariates."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.model import Mixture
from bayes_irl.choice.situations import Moments
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.dynamics.model import check_model
from bayes_irl.inference.problem import Environment, environment_of, reads_covariates
from bayes_irl.inference.specification import Specification, check_name
from bayes_irl.rewards.formulas import checked
from bayes_irl.rewards.masks import legal_mask

Setting = dict[str, float | Formula]

_LONGEST_SWEEP = 200


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _new_value(name: str, value: Any, names: tuple[str, ...]) -> float | Formula:
    what = f"the new value of {check_name(name)!r}"
    if not isinstance(value, str):
        return number(value, what, least=-np.inf)
    formula = Formula(value, what)
    if unknown := formula.names.difference(names):
        formula.refuse(f"there is no parameter {min(unknown)!r}. {suggest(min(unknown), names)}")
    return formula


def sweeps(parameters: Any, names: tuple[str, ...]) -> tuple[pd.Index | None, list[Setting]]:
    """The values that are swept, if any parameter has a list, and every setting of the parameters."""
    if not isinstance(parameters, Mapping):
        raise InputError('parameters must map names to numbers or formulas, as in {"rc": "rc/2"}.')
    lists = {name: list(values) for name, values in parameters.items() if _is_list(values)}
    if not 0 < np.prod([len(values) for values in lists.values()], dtype=float) <= _LONGEST_SWEEP:
        raise InputError(f"A sweep takes from 1 to {_LONGEST_SWEEP} values in all.")
    grid = list(itertools.product(*lists.values()))
    given = [{**parameters, **dict(zip(lists, values, strict=True))} for values in grid]
    settings = [{name: _new_value(name, x, names) for name, x in own.items()} for own in given]
    return (pd.MultiIndex.from_tuples(grid, names=list(lists)) if lists else None), settings


def changed_people(
    people: Mixture, names: tuple[str, ...], spec: Specification, setting: Setting
) -> Mixture:
    """All the new values are computed from the old ones. `spec` has the names after the change."""
    old = dict(zip(names, np.moveaxis(people.theta, -1, 0), strict=True))
    new = old | {
        name: value.evaluate(old)
        if isinstance(value, Formula)
        else np.full(people.theta.shape[:2], value)
        for name, value in setting.items()
    }
    if isinstance(spec.temperature, str) and not (new[spec.temperature] > 0).all():
        raise InputError(f"{spec.temperature} is the temperature, so it must stay above 0.")
    if isinstance(spec.discount, str) and (abs(new[spec.discount] - 0.5) > 0.5).any():
        raise InputError(f"{spec.discount} is the discount, so it must stay between 0 and 1.")
    factor = np.pad(people.factor, ((0, 0), (0, 0), (0, len(new) - len(old))), constant_values=1)
    return people._replace(
        theta=np.stack([new[name] for name in spec.names], axis=-1), factor=factor
    )


def changed_environment(old: Environment, changes: dict[str, Any], setting: Setting) -> Environment:
    """It keeps the draws of the dynamics, unless the model changes or more actions become legal."""
    spec, legal = old.spec, changes.get("legal")
    by_row = reads_covariates(legal, spec.expert)
    table = legal_mask(None if by_row else legal, old.evidence.space)
    wider = legal is not None and (table & ~old.evidence.legal)[old.evidence.space.goes_on].any()
    if wider:
        both = isinstance(legal, str) and isinstance(spec.legal, str) and not by_row
        spec = replace(spec, legal=f"({spec.legal}\n) or ({legal}\n)" if both else None)
    new = (
        _refitted(replace(spec, model=check_model(changes.get("model", spec.model))))
        if wider or "model" in changes
        else old
    )
    if legal is not None:
        new = replace(new, legal=(legal,)) if by_row else _restricted(new, legal)
    if "columns" in changes:
        new = replace(
            new, evidence=replace(new.evidence, expert=_with_columns(new, changes["columns"]))
        )
    added = [name for name in setting if name not in spec.names]
    named: Any = {
        x: x
        for x in ("discount", "temperature")
        if x in added and not isinstance(getattr(spec, x), str)
    }
    return replace(
        new,
        spec=replace(
            spec, names=(*spec.names, *added), reward=changes.get("reward", spec.reward), **named
        ),
    )


def without_outcomes(log: Log) -> Log:
    return replace(
        log,
        next_state=np.full_like(log.next_state, UNKNOWN),
        terminated=np.zeros_like(log.terminated),
    )


def _refitted(spec: Specification) -> Environment:
    """New dynamics may contradict the log, provided that they have nothing to learn from it."""
    try:
        return environment_of(spec)
    except InputError as error:
        try:
            environment = environment_of(
                replace(spec, expert=without_outcomes(spec.expert), behavior=None)
            )
        except InputError:
            raise error from None
        if not environment.fitted.known:
            raise InputError(
                f"{error} New dynamics that contradict the log cannot be learned from it: give all "
                "their probabilities."
            ) from None
        return environment


def _restricted(environment: Environment, legal: Any) -> Environment:
    evidence = environment.evidence
    mask, space = legal_mask(legal, evidence.space), evidence.space
    stuck = mask.sum(axis=1) == 0
    if (stuck & space.goes_on).any():
        state = label(space.states, (stuck & space.goes_on).argmax())
        raise InputError(f"legal leaves no action in state {state!r}. Allow at least one.")
    return replace(environment, evidence=replace(evidence, legal=mask | stuck[:, None]), legal=())


def _with_columns(environment: Environment, columns: Any) -> Log:
    """Every new covariate is computed from the old ones, at each logged decision and each action."""
    log, domain = environment.evidence.expert, environment.domain
    if not isinstance(columns, Mapping):
        raise InputError('columns must map covariates to formulas, as in {"price": "price*1.1"}.')
    seen = environment.observables(log, log.covariates)
    labels, new = seen.labels(Moments(np.arange(len(log)), log.stage), log.state[:, None]), {}
    for name, form in columns.items():
        if name not in log.covariates:
            mend = (
                suggest(name, log.covariates)
                if log.covariates
                else "Name it in read_log(covariates=)."
            )
            raise InputError(f"columns= changes {name!r}, which is no covariate. {mend}")
        what = f"the new value of {name!r}"
        text = form if isinstance(form, str) else repr(number(form, what, least=-np.inf))
        formula = checked(text, domain, what, (), log.covariates)
        if unseen := formula.names - labels.keys():
            formula.refuse(f"it uses {min(unseen)}, which the expert does not see before choosing.")
        values = formula.unchecked(labels)
        new[name] = np.broadcast_to(values, np.broadcast_shapes(values.shape, (1, len(log), 1)))[
            ..., 0
        ].T
    return replace(log, covariates={**log.covariates, **new})


def in_words(changes: dict[str, Any]) -> str:
    values = {**changes.get("parameters", {}), **changes.get("columns", {})}
    words = [f"{name} varies" if _is_list(x) else f"{name} = {x}" for name, x in values.items()]
    for name in ("reward", "legal"):
        if name in changes:
            form = changes[name]
            words.append(f"{name} is {form}" if isinstance(form, str) else f"{name} changes")
    if "model" in changes:
        words.append(f"the dynamics are {check_model(changes['model'])!r}")
    return "; ".join(words) or "nothing changes"
