"""What `infer` returns."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from bayes_irl._util.arguments import flag, whole_number
from bayes_irl._util.arviz_data import elpd_data, to_arviz
from bayes_irl._util.checks import failures
from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.priors import Prior, Priors, join
from bayes_irl.data.formula import substitute
from bayes_irl.data.log import UNKNOWN, Log, check_origin
from bayes_irl.inference import prediction, replicates, workflow
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.identification import listed
from bayes_irl.inference.likelihood import program_of
from bayes_irl.inference.specification import Specification, joined
from bayes_irl.inference.summary import derived, error_roots
from bayes_irl.inference.what_if import stored_sample, what_if
from bayes_irl.results.estimation import Estimation, WhatIf, report
from bayes_irl.results.rendering import Block, Shown
from bayes_irl.results.store import SavedInference, Unsaved, saved_inference, write_file
from bayes_irl.rewards.parametric import call_reward


class Fit(NamedTuple):
    """What a result can answer without fitting again. A file of format 1 has no priors to fit
    under, and has each group's `draws` and fits at the bounds (`edges`) in their place."""

    mode: Float[np.ndarray, "group parameter"]
    policy: Float[np.ndarray, "group #stage state action"] | None  # 0 where no decision is made
    states: pd.Index
    actions: pd.Index
    unsure: tuple[str, ...]  # the parameters that are not identified, or have only a bound
    hessian: Float[np.ndarray, "direction parameter"] | None = None  # roots of the covariance
    clustered: Float[np.ndarray, "direction parameter"] | None = None
    draws: Float[np.ndarray, "draw group parameter"] | None = None
    edges: Float[np.ndarray, "edge group parameter"] | None = None


class Inference(Shown):
    """A reward's parameters, how sure they are, and what follows. `infer` and `load` make one.

    Attributes:
        table: One row for each parameter: the posterior `median`, the interval's ends `lower` and
            `upper`, the maximum likelihood `mle`, its standard error `se`, and a `note`. For a
            parameter that varies, it has the mean over types, or the centre of the people.
        types: With `types`, the same for each type's `share` and varying parameters. Else None.
        membership: With `types`, each person's probability of being each type. Else None.
        spread: With `vary` alone, the same for the standard deviations over people. Else None.
        groups: With `vary` alone, each person's or group's values, and their `difference` from the
            centre. Else None.
        checks: One row for each check: its `value`, the range from `low` to `high` in which it
            has `passed`, and a `message` if it has not.
        derived: None, until you set it to a result of `derive`. It is then printed, saved and
            reported with the rest.
        log_likelihood: The maximum for the decisions alone, at the mean dynamics.
        what_ifs: The results of `what_if` that `save` and `report` include, by name. A loaded
            inference has those of its file.
    """

    def __init__(
        self, estimation: Estimation, fit: Fit, analysis: Analysis, what_ifs: Mapping[str, WhatIf]
    ) -> None:
        self._estimation, self._fit, self._steps = estimation, fit, analysis
        self._spec, self.what_ifs = analysis.spec, dict(what_ifs)
        self.table, self.checks = estimation.table.copy(), estimation.checks.copy()
        self.groups, self.spread = deepcopy(estimation.groups), deepcopy(estimation.spread)
        self.types, self.membership = deepcopy(estimation.types), deepcopy(estimation.membership)
        self.log_likelihood, self.derived = estimation.log_likelihood, deepcopy(estimation.derived)

    @property
    def _unsaved(self) -> list[Unsaved]:
        return [part for part in vars(self._spec).values() if isinstance(part, Unsaved)]

    @property
    def _analysis(self) -> Analysis:
        """After `load`, it takes its steps again as they are needed."""
        if self._unsaved:
            raise InputError(_lost(self._unsaved[0]))
        return self._steps

    @cached_property
    def _tree(self) -> xr.DataTree:
        """With the groups for ArviZ that are dear to make. A loaded one keeps those of its file."""
        tree = self._estimation.tree
        if not self._estimation.sampled or "prior" in tree.children or self._fit.draws is not None:
            return tree
        return xr.DataTree.from_dict(tree.to_dict() | workflow.predictive_groups(self._analysis))

    def _completed(self, tree: xr.DataTree) -> Estimation:
        if not isinstance(self.derived, pd.DataFrame | None):
            raise InputError(".derived takes what .derive returns, or None.")
        return replace(self._estimation, derived=self.derived, tree=tree)

    @cached_property
    def idata(self) -> Any:
        """The posterior, the prior, their predictive draws and each person's log-likelihood, as
        the installed ArviZ takes them. It warns if a group had to be thinned."""
        if not self._estimation.sampled:
            raise InputError("There are no draws, since draws=0. Run infer with draws=1000.")
        for name, group in self._tree.children.items():
            if thinned := group.attrs.get("thinned"):
                warnings.warn(f"To fit in memory, {name} has only {thinned}.", stacklevel=3)
        return to_arviz(self._tree.copy(deep=True))

    @cached_property
    def program(self) -> Callable[[], None]:
        """The model at the mean dynamics, as a NumPyro program with no arguments."""
        return program_of(self._analysis)

    @cached_property
    def policy(self) -> pd.DataFrame:
        """The best fit's action probabilities by state, and by any group, type or stage."""
        fit, spec, policy = self._fit, self._spec, self._fit.policy
        if policy is None:
            policy = prediction.policy_table(self._analysis, np.inf)
        if policy is None:
            raise InputError("The choices depend on covariates as well as the state. Use predict.")
        group, stage, state = np.nonzero(policy.any(axis=-1))
        columns = [fit.states.get_level_values(at)[state] for at in range(fit.states.nlevels)]
        if policy.shape[1] == spec.horizon:
            columns.insert(0, pd.Index(stage, name="stage"))
        if (kinds := self._kinds) is not None:
            columns.insert(0, kinds[group])
        index = pd.MultiIndex.from_arrays(columns) if len(columns) > 1 else columns[0]
        return pd.DataFrame(policy[group, stage, state], index, fit.actions)

    @property
    def _kinds(self) -> pd.Index | None:
        """The labels of the rows of the best fit."""
        spec = self._spec
        return pd.RangeIndex(spec.types, name="type") if spec.types > 1 else spec.groups

    def predict(self, log: Log | Mapping[Hashable, Log]) -> pd.DataFrame:
        """The best fit's probability of each action at each decision of a log, in the log's order.

        Where people differ it mixes over them, but a group that the fit knows gets its own.

        Args:
            log: A log with the same columns, or a dictionary of logs by group. Its decisions beyond
                the horizon get NaN.
        """
        if not isinstance(log, Mapping):
            return self._predicted(log, None)
        if not log:
            raise InputError("predict takes a log, or a dictionary of at least one log.")
        groups = [] if self._spec.groups is None else self._spec.groups.tolist()
        known = {key: at for at, key in enumerate(groups)}
        parts = [self._predicted(own, known.get(key)) for key, own in log.items()]
        return pd.concat(parts, keys=[*map(_flat, log)], names=["group"])

    def _predicted(self, log: Log, group: int | None) -> pd.DataFrame:
        """From the table of the policy where that has the answer, or else from the model."""
        fit, horizon = self._fit, self._spec.horizon
        state = prediction.state_positions(log, fit.states)[log.state]
        check_origin(log, horizon)
        if fit.policy is None or (group is None and len(fit.policy) > 1) or log.offered is not None:
            return prediction.predict(self._analysis, log, group)
        found = fit.policy[group or 0, np.minimum(log.stage, fit.policy.shape[1] - 1), state]
        late = log.stage >= (horizon or np.inf)
        if (unknown := ((state == UNKNOWN) | ~found.any(axis=1)) & ~late).any():
            if self._unsaved:
                prediction.refuse_unknown(log, unknown)
            return prediction.predict(self._analysis, log, group)
        found[late] = np.nan
        return pd.DataFrame(found, prediction.decision_index(log), fit.actions)

    def score(self, log: Log | Mapping[Hashable, Log]) -> pd.Series:
        """Each person's log-likelihood at the maximum, mixed over the population.

        Args:
            log: A log with the same columns, such as a held-out one, or a dictionary of them.
        """
        whole, group = joined(log)
        if not isinstance(log, Mapping) or self._spec.groups is None:
            return prediction.score(self._analysis, whole, None, None)
        groups = pd.Index(list(log), name="group", tupleize_cols=False)
        return prediction.score(self._analysis, whole, group, groups)

    def derive(self, formulas: Mapping[str, str]) -> pd.DataFrame:
        """Functions of the parameters in `table`, with its columns.

        Args:
            formulas: Names, and for each a formula, as in {"willingness to pay": "-quality/cost"}.
        """
        roots = [root for root in (self._fit.hessian, self._fit.clustered) if root is not None]
        if not roots and not self._unsaved:
            roots = [own.theta for own in error_roots(self._analysis)]
        return derived(formulas, self._estimation, roots)

    def rewards(self) -> dict[str, Any]:
        """The best fit's reward, as `screen` takes it: one for each type or group, if any."""
        reward, kinds = self._spec.reward, self._kinds
        if isinstance(reward, Unsaved):
            raise InputError(_lost(reward))
        names = ["fitted"] if kinds is None else [f"fitted {kind}" for kind in kinds]
        values = [dict(zip(self._spec.names, own.tolist(), strict=True)) for own in self._fit.mode]
        fix = substitute if isinstance(reward, str) else partial(partial, _on_frame)
        return {name: fix(reward, own) for name, own in zip(names, values, strict=True)}

    def simulate(self, n: int = 1, *, prior: bool = False, seed: int = 0) -> list[Any]:
        """Logs shaped like the expert's, each from one draw of the parameters and the dynamics.

        Where parameters vary over the groups of a dictionary of logs, each is such a dictionary.

        Args:
            n: How many logs.
            prior: Whether the parameters come from the prior. With `draws=0` they are otherwise
                those of the maximum.
            seed: The same seed gives the same logs.
        """
        n, seed = whole_number(n, "n"), whole_number(seed, "seed", least=0)
        prior, each = flag(prior, "prior"), 5e3 + 60.0 * len(self._spec.expert)
        check_memory(n * each, f"Simulating {n:,} logs", "Lower n.")
        return [replicates.simulate(self._analysis, number, prior, seed) for number in range(n)]

    def loo(self) -> Any:
        """Each person's log-likelihood under a fit to the others, as `az.compare` takes it."""
        return elpd_data(workflow.left_out(self._analysis), self.log_likelihood)

    def what_if(
        self,
        outcomes: Mapping[str, Any],
        *,
        parameters: Mapping[str, Any] | None = None,
        reward: Any = None,
        model: Any = None,
        legal: Any = None,
        over: str | int = "episode",
        columns: Mapping[str, str | float] | None = None,
        start: str | None = None,
        by: str | None = None,
        welfare: str | None = None,
        assume: str | None = None,
    ) -> WhatIf:
        """What would the expert do if things changed? It plans again in each draw.

        Args:
            outcomes: Names, and for each a formula to add up, such as "decision == 1".
            parameters: New values: numbers, or formulas in the old values, such as "rc/2". A list
                of them is a sweep.
            reward: A new reward, in the fitted parameters and any that `parameters` adds.
            model: New dynamics, in any form that `infer` takes.
            legal: A new rule for which actions can be played.
            over: "episode" for the undiscounted expected sum from the start to the horizon or the
                end; a number for the sum over that many decisions; "long-run" for the mean per
                decision; or "log" for that mean along the logged episodes and their covariates.
            columns: New values of covariates, as formulas in the old ones.
            start: "first" or "last": which of each episode's logged states to start from.
            by: A formula in the state, the covariates and `stage`, by whose values to split.
            welfare: A formula in the parameters, such as a price's weight. It adds the expected
                reward with the shocks, in units of that formula before the change.
            assume: "model" takes the model as written. By default the intervals allow for people
                who differ, for slips, and for another shape of noise.

        Returns:
            Each outcome before and after, and its change, with intervals.
        """
        given = {"parameters": parameters, "reward": reward, "model": model, "legal": legal}
        changes = {name: x for name, x in (given | {"columns": columns}).items() if x is not None}
        fit, analysis, stored = self._fit, self._analysis, None
        doubts = failures(self._estimation.checks)["message"].tolist()
        if fit.unsure:
            doubts.append(
                f"The log does not settle {listed(list(fit.unsure))}, so a change that depends on "
                "that rests on the prior."
            )
        if fit.draws is not None and fit.edges is not None:
            thetas = np.concatenate([fit.mode[None], fit.edges, fit.draws])
            stored = stored_sample(analysis, thetas, len(fit.draws))
        how = {"over": over, "start": start, "by": by, "welfare": welfare, "assume": assume}
        return what_if(analysis, outcomes, changes, doubts=doubts, stored=stored, **how)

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
        what_ifs, spec = self._with(what_if), vars(self._spec).copy()
        priors = spec.pop("priors")
        given = [prior.table for prior in priors if prior is not None]
        spec["priors"] = [None if prior is None else prior.text for prior in priors]
        parts = {
            "question": spec,
            "fit": self._fit._asdict(),
            "priors": join(*given)._asdict() if given else {},
        }
        write_file(saved_inference(self._completed(self._tree), what_ifs, **parts), path)

    def report(self, path: str | os.PathLike[str] | None = None, what_if: Any = None) -> str:
        """One self-contained HTML page.

        Args:
            path: A file to write the page to.
            what_if: Results of `what_if` to show beside those in `what_ifs`, as for `save`.
        """
        return report(self._completed(self._tree), self._with(what_if), path)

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
        return self._completed(self._estimation.tree).blocks()


def restored_inference(saved: SavedInference) -> Inference:
    asked, fit = saved.part("question"), saved.part("fit")
    priors: list[Prior | None] = []
    rows = count()  # only the priors that the user gave have a row in the stored table
    for text in asked.pop("priors", [None] * len(asked["names"])):
        priors.append(text and Prior(text, Priors(**saved.part("priors")).take([next(rows)])))
    analysis = Analysis(Specification(**asked, priors=tuple(priors)))
    return Inference(saved.estimation, Fit(**fit), analysis, saved.what_ifs)


def _lost(part: Unsaved) -> str:
    return f"{part.was}, which a file cannot hold. Run infer again, and use its result."


def _flat(key: Hashable) -> Hashable:
    return str(key) if isinstance(key, tuple) else key


def _on_frame(function: Any, values: dict[str, float], frame: pd.DataFrame) -> np.ndarray:
    with our_modes():
        columns = {name: frame[name].to_numpy() for name in frame.columns}
        return np.asarray(call_reward(function, values, columns))
