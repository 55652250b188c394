"""Covariates for a method that has only states: those that a reward reads become state columns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import space_of
from bayes_irl.data.labels import unite
from bayes_irl.data.log import UNKNOWN, Log, covariates_as_states
from bayes_irl.rewards.batch import check_names, columns_read
from bayes_irl.rewards.cells import Domain


def states_for(
    rewards: Mapping[str, Any],
    masks: Iterable[Any],
    expert: Any,
    behavior: Any,
    horizon: int | None,
) -> tuple[Any, Any, list[str]]:
    """Both logs without covariates, and the names of those that have become state columns.

    `masks` are `legal` and the model's formulas, which may read them too. Each state is paired
    with every value of the covariates, so that one person can miss a prize that others reached.
    """
    check_names(rewards)
    logs = [expert] if behavior is None else [expert, behavior]
    if not all(isinstance(log, Log) for log in logs):
        return expert, behavior, []  # `gather` says what is wrong
    if not any(log.covariates or log.weight is not None or log.offered is not None for log in logs):
        return expert, behavior, []
    logs = list(unite(*logs))
    space = space_of(*logs)
    domain = Domain(space, horizon)
    read: set[str] = set()
    forms = [(f"reward {name!r}", form) for name, form in rewards.items()]
    for what, form in [*forms, *(("legal", mask) for mask in masks)]:
        read |= columns_read(form, logs[0].covariates, domain, what)
    names = [name for name in logs[0].covariates if {name, f"next_{name}"} & read]
    logs = [_widened(log, names, space.endings[space.endings != UNKNOWN]) for log in logs]
    return logs[0], None if behavior is None else logs[1], names


def _widened(log: Log, names: list[str], endings: np.ndarray) -> Log:
    if absent := [name for name in names if name not in log.covariates]:
        raise InputError(
            f"{log.source} has no covariate {absent[0]!r}. Read both logs with it in covariates=."
        )
    log = replace(log, covariates={name: log.covariates[name] for name in names})
    if not names:
        return covariates_as_states(log)
    widened = covariates_as_states(replace(log, declared_states=True, endings=endings))
    return replace(widened, declared_states=False)


def holding(names: Iterable[str], support: str | None = None) -> str | None:
    """A support in which these columns keep their values."""
    conditions = [f"`next_{name}` == `{name}`" for name in names]
    if support is not None:
        conditions.insert(0, f"({support})")
    return " and ".join(conditions) or None
