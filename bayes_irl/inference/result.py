"""What `infer` returns."""

import os
from collections.abc import Hashable, Iterable, Mapping
from copy import deepcopy
from functools import cached_property, partial
from itertools import count
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayes_irl._util.arviz_data import to_arviz
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.formula import substitute
from bayes_irl.data.labels import positions
from bayes_irl.data.log import UNKNOWN, Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.inference.question import Environment, Fit, Question, evidence_of, fit_dynamics
from bayes_irl.inference.what_if import what_if
from bayes_irl.results.estimation import Estimation, WhatIf, report
from bayes_irl.results.rendering import Block, Shown
from bayes_irl.results.store import SavedInference, Unsaved, saved_inference, write_file
from bayes_irl.rewards.parametric import call_reward


class Inference(Shown):
    """A reward's parameters, how sure they are, and what follows. `infer` and `load` make one.

    Attributes:
        table: One row for each parameter: the posterior `median`, the interval's ends `lower` and
            `upper`, the maximum likelihood `mle`, its standard error `se`, and a `note`.
        groups: The same for each group and each parameter in `vary`, or None if none varies.
        checks: One row for each check: its `value`, the range from `low` to `high` in which it
            has `passed`, and a `message` if it has not.
        log_likelihood: The maximum for the decisions alone, at the mean dynamics.
        what_ifs: The results of `what_if` that `save` and `report` include, by name. A loaded
            inference has those of its file.
    """

    def __init__(
        self,
        estimation: Estimation,
        fit: Fit,
        question: Question,
        what_ifs: Mapping[str, WhatIf],
        environment: Environment | None = None,
    ) -> None:
        self._estimation, self._fit, self._question = estimation, fit, question
        self._environment, self.what_ifs = environment, dict(what_ifs)
        self.table, self.checks = estimation.table.copy(), estimation.checks.copy()
        self.groups, self.spread = deepcopy(estimation.groups), deepcopy(estimation.spread)
        self.types, self.membership = deepcopy(estimation.types), deepcopy(estimation.membership)
        self.log_likelihood = estimation.log_likelihood

    @cached_property
    def idata(self) -> Any:
        """The draws and each episode's log-likelihood, as the installed ArviZ takes them."""
        if not self._estimation.sampled:
            raise InputError("There are no draws, since draws=0. Run infer with draws=1000.")
        return to_arviz(self._estimation.tree.copy(deep=True))

    @cached_property
    def policy(self) -> pd.DataFrame:
        """The best fit's action probabilities by state, and by group and stage if they count."""
        fit, question = self._fit, self._question
        group, stage, state = np.nonzero(fit.policy.any(axis=-1))
        columns = [fit.states.get_level_values(at)[state] for at in range(fit.states.nlevels)]
        if fit.policy.shape[1] == question.horizon:
            columns.insert(0, pd.Index(stage, name="stage"))
        if question.groups is not None:
            columns.insert(0, question.groups[group])
        index = pd.MultiIndex.from_arrays(columns) if len(columns) > 1 else columns[0]
        return pd.DataFrame(fit.policy[group, stage, state], index, fit.actions)

    def predict(self, log: Log | Mapping[Hashable, Log]) -> pd.DataFrame:
        """The best fit's probability of each action at each decision of a log, in the log's order.

        Args:
            log: A log with the same state columns, or a dictionary of logs by group, which is
                needed if parameters vary. Its decisions beyond the horizon get NaN.
        """
        groups = self._question.groups
        if not isinstance(log, Mapping):
            if groups is not None:
                raise InputError("Parameters vary by group, so pass {group: log}.")
            return self._predicted(log, 0)
        if not log:
            raise InputError("predict takes a log, or a dictionary of at least one log.")
        known = [] if groups is None else groups.tolist()
        for key in log:
            if known and key not in known:
                raise InputError(f"There is no group {key!r}. {suggest(key, known)}")
        parts = [self._predicted(x, known.index(key) if known else 0) for key, x in log.items()]
        return pd.concat(parts, keys=[*map(_flat, log)], names=["group"])

    def _predicted(self, log: Log, group: int) -> pd.DataFrame:
        fit, horizon = self._fit, self._question.horizon
        if not isinstance(log, Log) or log.states.nlevels != fit.states.nlevels:
            raise InputError(f"predict takes a log whose state is {list(fit.states.names)}.")
        named = log.states.nlevels > 1 and set(log.states.names) == set(fit.states.names)
        states = log.states.reorder_levels(fit.states.names) if named else log.states
        state = positions(states, fit.states)[log.state]
        found = fit.policy[group, np.minimum(log.stage, fit.policy.shape[1] - 1), state]
        if (unknown := (state == UNKNOWN) | ~found.any(axis=1)).any():
            at = unknown.argmax()
            raise InputError(
                f"{log.source}, row {log.row[at]}: the fit has no decision in state "
                f"{label(log.states, log.state[at])!r}. Declare it with states= before infer."
            )
        found[log.stage >= (horizon or np.inf)] = np.nan
        episodes = log.episodes.to_flat_index()[log.episode]
        index = pd.MultiIndex.from_arrays([episodes, log.stage], names=["episode", "step"])
        return pd.DataFrame(found, index, fit.actions)

    def rewards(self) -> dict[str, Any]:
        """The reward at the posterior's mode, as `screen` takes it: one a group, if any vary."""
        question, reward = self._question, _saved(self._question.reward)
        names = ["fitted"] if question.groups is None else [f"fitted {x}" for x in question.groups]
        values = [dict(zip(question.names, own.tolist(), strict=True)) for own in self._fit.mode]
        fix = substitute if isinstance(reward, str) else partial(partial, _on_frame)
        return {name: fix(reward, own) for name, own in zip(names, values, strict=True)}

    def what_if(
        self,
        outcomes: Mapping[str, Any],
        *,
        parameters: Mapping[str, float | str] | None = None,
        reward: Any = None,
        model: Any = None,
        legal: Any = None,
        over: str = "episode",
    ) -> WhatIf:
        """What would the expert do if things changed? It plans again in each draw.

        Args:
            outcomes: Names, and for each a formula to add up, such as "decision == 1".
            parameters: New values: numbers, or formulas in the old values, such as "rc/2".
            reward: A new reward, in the fitted parameters and any that `parameters` adds.
            model: New dynamics, in any form that `infer` takes.
            legal: A new rule for which actions can be played.
            over: "episode" for the undiscounted expected sum from the start to the horizon or
                the end, or "long-run" for the mean per decision.

        Returns:
            Each outcome before and after, and its change, with intervals.
        """
        for part in (self._question.reward, self._question.model, self._question.legal):
            _saved(part)
        if self._environment is None:
            self._environment = fit_dynamics(self._question, evidence_of(self._question))
        given = {"parameters": parameters, "reward": reward, "model": model, "legal": legal}
        changes = {name: value for name, value in given.items() if value is not None}
        return what_if(self._question, self._environment, self._fit, outcomes, changes, over)

    def plot(self) -> Any:
        """A Matplotlib figure of the logged choices beside the predicted ones."""
        from bayes_irl.results.estimation_plots import choices  # Matplotlib is slow to import

        return choices(self._estimation)

    def save(self, path: str | os.PathLike[str], what_if: Any = None) -> None:
        """Write a netCDF file for `load`. It holds the logs too, so that `what_if` still works.

        Args:
            path: The file. A new one is readable by its owner alone. If writing is interrupted,
                an old one stays whole.
            what_if: Results of `what_if` to keep beside those in `what_ifs`: one, a list, or a
                mapping from names.
        """
        question = {name: x for name, x in vars(self._question).items() if name != "priors"}
        parts = {"question": question, "fit": self._fit._asdict()}
        write_file(saved_inference(self._estimation, self._with(what_if), **parts), path)

    def report(self, path: str | os.PathLike[str] | None = None, what_if: Any = None) -> str:
        """One self-contained HTML page.

        Args:
            path: A file to write the page to.
            what_if: Results of `what_if` to show beside those in `what_ifs`, as for `save`.
        """
        return report(self._estimation, self._with(what_if), path)

    def _with(self, given: Any) -> dict[str, WhatIf]:
        """`what_ifs` and those given. One without a name takes the first number that is free."""
        if given is None:
            return self.what_ifs
        if not isinstance(given, Mapping):
            listed = given if isinstance(given, list | tuple) else [given]
            kept = set(map(id, self.what_ifs.values()))
            free = (number for number in count(1) if str(number) not in self.what_ifs)
            given = {next(free): found for found in listed if id(found) not in kept}
        for found in given.values():
            if not isinstance(found, WhatIf):
                kind = type(found).__name__
                raise InputError(f"what_if= takes what .what_if returns, not {kind}.")
        return self.what_ifs | {str(name): found for name, found in given.items()}

    def _blocks(self) -> Iterable[Block]:
        return self._estimation.blocks()


def restored_inference(saved: SavedInference) -> Inference:
    asked = saved.part("question")
    question = Question(**asked, priors=(None,) * len(asked["names"]))
    return Inference(saved.estimation, Fit(**saved.part("fit")), question, saved.what_ifs)


def _saved(part: Any) -> Any:
    if isinstance(part, Unsaved):
        raise InputError(
            f"{part.was}, which a file cannot hold. Run infer again, and use its result."
        )
    return part


def _flat(key: Hashable) -> Hashable:
    return str(key) if isinstance(key, tuple) else key


def _on_frame(function: Any, values: dict[str, float], frame: pd.DataFrame) -> np.ndarray:
    with jax.enable_x64(True):
        columns = {name: frame[name].to_numpy() for name in frame.columns}
        return np.asarray(call_reward(function, values, columns))
