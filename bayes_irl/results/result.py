"""What `screen` returns, and the one place that builds it."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool

from bayes_irl import __version__
from bayes_irl._util.arguments import choice, number
from bayes_irl._util.arviz_data import by_chain, merged, to_arviz
from bayes_irl._util.checks import Check, check_table
from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.likelihood import PersonLikelihood, loo_of
from bayes_irl.results.followups import Advice, Calibration, Explanation, explain, pair_frame
from bayes_irl.results.record import HoldsRecord, Record, Settings
from bayes_irl.results.rendering import Block, Shown
from bayes_irl.results.store import SavedScreen, write_file
from bayes_irl.results.text import blocks, report
from bayes_irl.results.verdicts import (
    Shortfalls,
    check_agreement,
    check_monte_carlo,
    drawn_noncompatibility,
    epsilons,
    guarded_draws,
    make_table,
    p_smaller,
    reward_coordinate,
)
from bayes_irl.uncertainty.intervals import PerDraw, PerReward

_OWN_GROUPS = ("table", "guard", "coverage", "explanation", "parameters", "left_out")


class Source(Protocol):
    """The screen behind a fresh result, for the questions that need its logs."""

    @property
    def likelihood(self) -> PersonLikelihood: ...

    def certified(self, delta: float) -> Shortfalls: ...

    def calibrate(self, **options: Any) -> Calibration: ...

    def workflow(self) -> list[tuple[str, xr.Dataset]]: ...

    def more_episodes(
        self, epsilon: float | None, reward: int | None, log: str, gain: np.ndarray
    ) -> Advice: ...


@dataclass(frozen=True, eq=False, repr=False)
class Result(HoldsRecord, Shown):
    """Verdicts on a set of rewards, and all that they rest on. `screen` and `load` make one."""

    _source: Source | None = None  # is not saved

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each reward. docs/verdicts.md explains the columns."""
        columns = {
            name: column.to_numpy() for name, column in self._record.tree["table"].data_vars.items()
        }
        notes = [" ".join(sentences) for sentences in self._record.notes]
        return pd.DataFrame(columns | {"note": notes}, index=self._record.names, copy=True)

    @cached_property
    def _tree(self) -> xr.DataTree:
        """With the groups that the table does not need, which are made on first use."""
        if self._source is None:
            return self._record.tree
        own = ((name, group.to_dataset()) for name, group in self._record.tree.children.items())
        return merged([*own, *self._source.workflow()])

    @cached_property
    def idata(self) -> Any:
        """The draws, in the form that the installed ArviZ takes."""
        groups = {
            name: group.to_dataset().copy(deep=True)
            for name, group in self._tree.children.items()
            if name not in _OWN_GROUPS
        }
        return to_arviz(xr.DataTree.from_dict(groups))

    @cached_property
    def pac(self) -> pd.Series:
        """Both ε, the thresholds Δ - ε (strict) and Δ + ε (lenient), and whom each accepts.

        The strict one accepts no incompatible reward, and the lenient one rejects no compatible
        one (Lazzati et al. 2025, section 5.2).
        """
        table, threshold = self.table, self.settings.threshold
        entries: dict[str, object] = {}
        for kind, epsilon in zip(("posterior", "caty"), self._record.epsilons, strict=True):
            strict, lenient = threshold - epsilon, threshold + epsilon
            entries |= {
                f"epsilon_{kind}": epsilon,
                f"strict_{kind}": strict,
                f"lenient_{kind}": lenient,
                f"accepted_strict_{kind}": table.index[table["caty_worst"] <= strict].tolist(),
                f"accepted_lenient_{kind}": table.index[table["caty_best"] <= lenient].tolist(),
            }
        return pd.Series(entries, name="pac")

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row for each check and reward. `reward` is "" where a check concerns them all."""
        return check_table(self._record.checks, self._record.names)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """For each legal pair, the logged `transitions` and the expert's `decisions`."""
        labels, counts = self._record.labels_of("coverage"), self._record.tree["coverage"]
        columns = {name: counts[name].to_numpy() for name in ("transitions", "decisions")}
        return pair_frame(labels, counts["playable"].to_numpy(), columns)

    @property
    def settings(self) -> Settings:
        """`screen`'s arguments `threshold`, `horizon`, `delta`, `seed` and so on, as attributes."""
        return self._record.settings

    def compare(self, first: Any, second: Any) -> float:
        """The probability that the first reward has the smaller C, in the guarded draws.

        Ties count half. A smaller reward always has a smaller C, and a noisy expert's own reward
        need not have the least. To ask which reward explains the decisions best, use `rank`.
        """
        drawn = self._record.tree["posterior"]["noncompatibility"].to_numpy()
        one, other = (drawn[..., self._record.position(name)].ravel() for name in (first, second))
        return float(p_smaller(one, other))

    def loo(self) -> Any:
        """How well the model predicts each cluster or episode from the others, for `az.compare`.

        It concerns the dynamics and the expert's policy, and so is the same for all the rewards.
        """
        if self._source is not None:
            return loo_of(self._source.likelihood.left_out)
        if "left_out" not in self._tree.children:
            raise InputError(
                "loo needs one model of one table of states, which a combined or linear result "
                "lacks, as does a file of format 1. Call it on what screen or fit returns."
            )
        return loo_of(self._tree["left_out"])

    def explain(self, reward: Any) -> Explanation:
        """Where the expert loses, the witness policy, and the uncovered pairs that matter."""
        labels, position = self._record.labels_of("explanation"), self._record.position(reward)
        found = self._record.tree["explanation"].to_dataset().isel(reward=position)
        name = self._record.names.tolist()[position]
        return explain(name, found, self._record.tree["coverage"].to_dataset(), labels)

    def more_episodes(
        self, reward: Any = None, *, epsilon: float | None = None, log: str = "both"
    ) -> Advice:
        """How many more episodes would settle `reward`, or bring `epsilon_posterior` to `epsilon`.

        `log` says which log would grow: "expert", "behavior", or "both" in their present
        proportion. This screens some twenty simulated futures, each with few draws.
        """
        if (reward is None) == (epsilon is None):
            raise InputError("Name a reward to settle, or give epsilon=, and not both.")
        epsilon = None if epsilon is None else number(epsilon, "epsilon", strict=True)
        position = None if reward is None else self._record.position(reward)
        log = choice(log, "log", ("both", "expert", "behavior"))
        source, tree = self._fresh(), self._record.tree
        return source.more_episodes(epsilon, position, log, tree["explanation"]["gain"].to_numpy())

    def calibrate(
        self,
        *,
        episodes: Any = None,
        repeats: int = 100,
        methods: Mapping[str, Callable] | None = None,
        progress: bool | None = None,
        executor: Executor | None = None,
    ) -> Calibration:
        """How often each method errs on problems like this one.

        Each repeat takes a draw from this result's posterior as the truth, simulates logs like the
        real ones in it, and screens them. `episodes` is the expert's own number by default. The
        other arguments are those of `birl.calibrate`.
        """
        return self._fresh().calibrate(
            episodes=episodes,
            repeats=repeats,
            methods=methods,
            progress=progress,
            executor=executor,
        )

    def _fresh(self) -> Source:
        if self._source is None:
            raise InputError(
                "This needs the logs, which a loaded, combined or linear result lacks. "
                "Call it on what screen returns."
            )
        return self._source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file for `load`. If this is interrupted, an old file stays whole."""
        tree = self._tree.copy()
        if self._source is not None:
            tree["left_out"] = xr.DataTree(self._source.likelihood.left_out)
        write_file(SavedScreen(replace(self._record, tree=tree)), path)

    def report(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to `path` if one is given."""
        return report(self, path)

    def _blocks(self) -> list[Block]:
        return blocks(self)


def source_of(result: Result) -> Source | None:
    return result._source


_TRIVIAL = (
    "All policies tie under this reward, so its verdict says nothing about the expert. If it is "
    "meant for a state that the logs never show, declare that state in states=."
)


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
    source: Source | None = None,
    errors: tuple[float, float] | None = None,
) -> Result:
    """A remark is a sentence and the rewards that it is about: a mask, or True for all.

    `about` holds texts for the report, such as "expert", "behavior", "model" and "rewards".
    Groups of one name are merged. `errors` stands in for the two ε that `found` gives.
    """
    table = make_table(names, found, settings, unit=unit, trivial=trivial)
    checks = [*checks, *check_agreement(found, table, settings)]
    checks += check_monte_carlo(found.guard, table, settings)
    said: list[list[str]] = [[] for _ in names]
    failed = [
        (check.message, True if check.reward is None else np.arange(len(names)) == check.reward)
        for check in checks
        if not check.passed
    ]
    for sentence, where in [(_TRIVIAL, trivial), *failed, *remarks]:
        for reward in np.flatnonzero(np.broadcast_to(where, len(names))):
            said[reward].append(sentence)

    drawn = drawn_noncompatibility(found, settings)
    guarded = guarded_draws(found.guard, table, settings, drawn["plain"])
    returns = {"optimal_return": optimal_return, "expert_return": expert_return}
    posterior = {"noncompatibility": guarded} | drawn | returns
    guard = {"floor": found.guard.least, "ceiling": found.guard.most}
    coords = {"reward": reward_coordinate(names)}
    own = {
        "posterior": by_chain({key: (("reward",), x) for key, x in posterior.items()}, coords),
        "table": xr.Dataset({key: ("reward", table[key].to_numpy()) for key in table}, coords),
        "guard": xr.Dataset({k: (("guard_draw", "reward"), x) for k, x in guard.items()}, coords),
    }
    versions = {name: version(name) for name in ("numpy", "jax", "numpyro", "arviz")}
    record = Record(
        names=names,
        labels=labels,
        settings=settings,
        notes=[list(dict.fromkeys(sentences)) for sentences in said],
        checks=checks,
        epsilons=errors or epsilons(found, settings),
        tree=merged([*own.items(), *groups]),
        about=about | {"versions": {"bayes_irl": __version__} | versions},
    )
    return Result(record, source)
