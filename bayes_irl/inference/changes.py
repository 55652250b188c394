"""What a what-if changes: parameters, the reward, the dynamics, what is legal, and covariates."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.model import Mixture
from bayes_irl.choice.situations import Moments
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import plain
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.dynamics.model import check_model
from bayes_irl.inference.paths import Window, stateless
from bayes_irl.inference.problem import ChoiceProblem, Environment, environment_of, reads_covariates
from bayes_irl.inference.specification import Specification, check_name
from bayes_irl.rewards.formulas import checked
from bayes_irl.rewards.masks import legal_mask

Setting = dict[str, Formula]
"""New values of some parameters, in the old ones."""

_LONGEST_SWEEP = 200
_PLANNING = ("discount", "temperature")  # fixed ones can be set by these names


class Change(NamedTuple):
    """The `environment` after it. There are several `settings` if some values are `swept`."""

    old: Specification
    environment: Environment
    settings: list[Setting]
    swept: pd.Index | None
    columns: tuple[str, ...]

    def people(self, people: Mixture, setting: Setting) -> Mixture:
        spec = self.environment.spec
        old = dict(zip(self.old.names, np.moveaxis(people.theta, -1, 0), strict=True))
        new = old | {name: formula.evaluate(old) for name, formula in setting.items()}
        if isinstance(spec.temperature, str) and not (new[spec.temperature] > 0).all():
            raise InputError(f"{spec.temperature} is the temperature, so it must stay above 0.")
        if isinstance(spec.discount, str) and (abs(new[spec.discount] - 0.5) > 0.5).any():
            raise InputError(f"{spec.discount} is the discount, so it must stay between 0 and 1.")
        theta = np.stack([new[name] for name in spec.names], axis=-1)
        factor = np.ones_like(theta)
        factor[..., : len(old)] = people.factor
        return people._replace(theta=theta, factor=factor)

    def check_used(self, used: Collection[str]) -> None:
        """`used` are the parameters and covariates that the formulas read after the change."""
        spec = self.environment.spec
        for name in self.settings[0]:
            plans = name in (spec.temperature, spec.discount)
            if plans and name in used and name not in self.old.names:
                raise InputError(
                    f"parameters= sets {name!r}, which changes how the expert plans, and a formula "
                    "uses it too. Give the formula's parameter another name."
                )
            if not plans and name not in used:
                mend = suggest(name, [other for other in spec.names if other in used])
                raise InputError(f"parameters= changes {name!r}, which nothing uses. {mend}")
        for name in self.columns:
            if name not in used:
                raise InputError(f"columns= changes {name!r}, which nothing uses. Leave it out.")


def read_change(problem: ChoiceProblem, changes: dict[str, Any], window: Window) -> Change:
    """It keeps the draws of the dynamics, unless the model changes or more actions become legal."""
    old = problem.environment
    swept, settings = _sweeps(changes.get("parameters", {}), old.spec)
    new, legal = _with_dynamics(old, changes), changes.get("legal")
    if legal is not None:
        new = _with_legal(new, legal)
    if "columns" in changes:
        log = _with_columns(new, changes["columns"], _may_follow_the_stage(problem, window))
        new = replace(new, evidence=replace(new.evidence, expert=log))
    spec = _with_parameters(new.spec, settings[0])
    new = replace(new, spec=replace(spec, reward=changes.get("reward", spec.reward)))
    return Change(old.spec, new, settings, swept, tuple(changes.get("columns", ())))


def in_parameters(text: Any, what: str, names: tuple[str, ...]) -> Formula:
    formula = Formula(text, what)
    if unknown := formula.names.difference(names):
        formula.refuse(f"there is no parameter {min(unknown)!r}. {suggest(min(unknown), names)}")
    return formula


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _as_text(value: Any, what: str) -> str:
    return value if isinstance(value, str) else repr(number(value, what, least=-np.inf))


def _sweeps(parameters: Any, spec: Specification) -> tuple[pd.Index | None, list[Setting]]:
    """The values that are swept, if any parameter has a list, and every setting."""
    if not isinstance(parameters, Mapping):
        raise InputError('parameters must map names to numbers or formulas, as in {"rc": "rc/2"}.')
    if covariates := parameters.keys() & spec.expert.covariates.keys():
        raise InputError(f"{min(covariates)!r} is a covariate, so change it with columns=.")
    lists = {name: list(values) for name, values in parameters.items() if _is_list(values)}
    if not 0 < math.prod(map(len, lists.values())) <= _LONGEST_SWEEP:
        raise InputError(f"A sweep takes from 1 to {_LONGEST_SWEEP} values in all.")

    def new_value(name: str, value: Any) -> Formula:
        what = f"the new value of {check_name(name)!r}"
        return in_parameters(_as_text(value, what), what, spec.names)

    grid = list(itertools.product(*lists.values()))
    given = [{**parameters, **dict(zip(lists, values, strict=True))} for values in grid]
    settings = [{name: new_value(name, x) for name, x in own.items()} for own in given]
    labels = [tuple(plain(np.asarray(x)[()]) for x in values) for values in grid]
    return (pd.MultiIndex.from_tuples(labels, names=list(lists)) if lists else None), settings


def _with_parameters(spec: Specification, setting: Setting) -> Specification:
    added = [name for name in setting if name not in spec.names]
    fixed = [name for name in _PLANNING if not isinstance(getattr(spec, name), str)]
    freed: dict[str, Any] = {name: name for name in fixed if name in added}
    return replace(spec, names=(*spec.names, *added), **freed)


def _with_dynamics(old: Environment, changes: dict[str, Any]) -> Environment:
    """They are fitted again for a new model, or for actions that were not legal before."""
    spec, evidence, legal = old.spec, old.evidence, changes.get("legal")
    rule = None if reads_covariates(legal, spec.expert) else legal
    opened = legal_mask(rule, evidence.space) & ~evidence.legal
    if legal is not None and opened[evidence.space.goes_on].any():
        both = isinstance(rule, str) and isinstance(spec.legal, str)
        spec = replace(spec, legal=f"({spec.legal}\n) or ({rule}\n)" if both else None)
    if "model" in changes:
        spec = replace(spec, model=check_model(changes["model"]))
    return old if spec is old.spec else _refitted(spec)


def without_outcomes(log: Log) -> Log:
    unknown = np.full_like(log.next_state, UNKNOWN)
    return replace(log, next_state=unknown, terminated=np.zeros_like(log.terminated))


def _refitted(spec: Specification) -> Environment:
    """New dynamics may contradict the log, provided that they have nothing to learn from it."""
    try:
        return environment_of(spec)
    except InputError as error:
        untaught = replace(spec, expert=without_outcomes(spec.expert), behavior=None)
        try:
            environment = environment_of(untaught)
        except InputError:
            raise error from None
        if not environment.fitted.known:
            raise InputError(
                f"{error} New dynamics that contradict the log cannot be learned from it: give all "
                "their probabilities."
            ) from None
        return environment


def _with_legal(environment: Environment, legal: Any) -> Environment:
    evidence = environment.evidence
    if reads_covariates(legal, evidence.expert):
        return replace(environment, legal=(legal,))
    mask, space = legal_mask(legal, evidence.space), evidence.space
    stuck = mask.sum(axis=1) == 0
    if (stuck & space.goes_on).any():
        state = label(space.states, (stuck & space.goes_on).argmax())
        raise InputError(f"legal leaves no action in state {state!r}. Allow at least one.")
    return replace(environment, evidence=replace(evidence, legal=mask | stuck[:, None]), legal=())


def _may_follow_the_stage(problem: ChoiceProblem, window: Window) -> Collection[str]:
    """The covariates whose new values may depend on the stage.

    That makes them fresh, and a plan or a path that draws them anew loses their order in time.
    """
    if problem.spec.horizon == 1 or stateless(problem, window):
        return problem.log.covariates
    if window.over != "log":
        return ()
    if not problem.uses_dynamics:
        return problem.log.covariates
    return problem.log.covariates.keys() - (problem.seen.columns.keys() - problem.seen.changing)


def _with_columns(environment: Environment, columns: Any, staged: Collection[str]) -> Log:
    """Every new covariate is computed from the old ones, at each logged decision and action."""
    log = environment.evidence.expert
    if not isinstance(columns, Mapping):
        raise InputError('columns must map covariates to formulas, as in {"price": "price*1.1"}.')
    seen = environment.observables(log, log.covariates)
    labels = seen.labels(Moments(np.arange(len(log)), log.stage), log.state[:, None])
    covariates = dict(log.covariates)
    for name, form in columns.items():
        formula = _new_column(environment, name, form)
        if name not in staged and not formula.names.isdisjoint(environment.domain.on("stage")):
            formula.refuse(
                "it uses stage, but here a covariate that changes is drawn at random at each "
                "decision. Put stage in reward= instead, so that the expert foresees the change."
            )
        values = formula.unchecked(labels, unknown=True)
        shape = np.broadcast_shapes(values.shape, (1, len(log), 1))
        covariates[name] = np.broadcast_to(values, shape)[..., 0].T
    return replace(log, covariates=covariates)


def _new_column(environment: Environment, name: str, form: Any) -> Formula:
    covariates, domain = environment.evidence.expert.covariates, environment.domain
    if name not in covariates:
        mend = suggest(name, covariates) if covariates else "Name it in read_log(covariates=)."
        raise InputError(f"columns= changes {name!r}, which is no covariate. {mend}")
    what = f"the new value of {name!r}"
    if covariates[name].dtype.kind not in "biuf":
        raise InputError(f"columns= changes {name!r}, which holds text. Change reward= instead.")
    formula = checked(_as_text(form, what), domain, what, (), covariates)
    fixed = domain.on("action", "state") if domain.horizon == 1 else domain.on("action")
    if others := formula.names - {*covariates, *fixed, *domain.on("stage")}:
        formula.refuse(
            f"it uses {min(others)}, which depends on what the expert does. Change reward= instead."
        )
    return formula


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
