"""What `explain`, `more_episodes`, `calibrate` and `compatible_set` return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from bayes_irl._util.arguments import choice
from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.caty.sample_sizes import SampleSize
from bayes_irl.data.labels import levels, sort_labels
from bayes_irl.results.record import Settings
from bayes_irl.results.rendering import Block, Notes, Shown, Tabular
from bayes_irl.results.verdicts import difference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 5
_NEVER = "never logged there"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Shown):
    """One reward on the posterior-mean model, in the log's labels and the screen's scale.

    `losses` has the decisions at which the expert falls behind, largest first; its `loss` column
    sums to `shortfall`. `witness` is the policy that the guard sets against the expert, beside the
    expert's commonest action. `uncovered` has the untried pairs that the worst case counts on,
    and the `gain` that it expects from each beyond the model's guess.

    `by_column` adds up the `loss` and the `visits` at each value of each state column, and names
    the action that loses most there. Its `excess` is the loss beyond the mean of so many visits.

    Advice comes with its `support`: how many outcomes of the advised action are logged in that
    state. Where there are none and no `Dynamics` covers the pair, `note` says so, since the advice
    is then the model's guess.
    """

    reward: object
    shortfall: float
    losses: pd.DataFrame
    witness: pd.DataFrame
    uncovered: pd.DataFrame
    by_column: pd.DataFrame

    def _blocks(self) -> Iterator[Block]:
        yield (
            f"{self.reward}: the expert falls short by {figure(self.shortfall)} on the mean model"
        )
        differs = self.witness.dropna().query("action != expert_action")
        several = self.by_column.index.unique("column").size > 1
        parts = {
            "Where it loses more than usual, by column": self.by_column[
                several & (self.by_column["excess"] > 0)
            ].sort_values("excess", ascending=False),
            "Where it loses most": self.losses,
            "Where the witness acts otherwise": differs,
            "Uncovered pairs that drive the worst case": self.uncovered,
        }
        for title, rows in parts.items():
            if len(rows):
                yield f"{title} ({min(_SHOWN, len(rows))} of {len(rows):,}):"
                yield Tabular(rows.head(_SHOWN))


def pair_frame(
    labels: tuple[pd.Index, pd.Index], keep: np.ndarray, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Rows for the kept (state, action) cells, indexed by the log's own columns."""
    at = np.nonzero(keep)
    index = pd.concat(
        [own[i].to_frame(index=False) for own, i in zip(labels, at, strict=True)], axis=1
    )
    values = {name: np.broadcast_to(column, keep.shape)[at] for name, column in columns.items()}
    return pd.DataFrame(values, pd.MultiIndex.from_frame(index))


def gain_frame(labels: tuple[pd.Index, pd.Index], gain: np.ndarray) -> pd.DataFrame:
    """The uncovered pairs from which the worst case gains, the greatest gain first."""
    return pair_frame(labels, gain > 0, {"gain": gain}).sort_values("gain", ascending=False)


def _by_column(
    states: pd.Index, actions: np.ndarray, loss: np.ndarray, visits: np.ndarray
) -> pd.DataFrame:
    visited, parts = visits.any(axis=1), []
    for column in levels(states[visited]):
        rank, values = sort_labels(column)
        lost = np.stack([np.bincount(rank, own) for own in loss[visited].T], axis=1)
        here = np.bincount(rank, visits[visited].sum(axis=1))
        columns = {
            "column": column.name,
            "value": values.to_numpy(object),
            "loss": lost.sum(axis=1),
            "visits": here,
            "costliest_action": actions[lost.argmax(axis=1)],
        }
        parts.append(pd.DataFrame(columns).astype({"value": object}))
    table = pd.concat(parts).set_index(["column", "value"])
    table.insert(2, "excess", table["loss"] - table["visits"] * loss.sum() / visits.sum())
    return table


def explain(
    name: object, found: xr.Dataset, coverage: xr.Dataset, labels: tuple[pd.Index, pd.Index]
) -> Explanation:
    """`found` is one reward's part of the explanation group."""
    loss, gain, witness = (found[key].to_numpy() for key in ("loss", "gain", "witness"))
    states, actions = labels[0], labels[1].to_flat_index().to_numpy(object)
    decisions = coverage["decisions"].to_numpy()
    logged, best = coverage["transitions"].to_numpy(), found["best_action"].to_numpy()
    covered = coverage["ruled"].to_numpy() if "ruled" in coverage else logged > 0

    def support(advised: np.ndarray) -> dict[str, np.ndarray]:
        count, known = (own[np.arange(len(states)), advised] for own in (logged, covered))
        return {"support": count, "note": np.where(known, "", _NEVER).astype(object)}

    columns = {
        "loss": loss,
        "visits": found["visits"].to_numpy(),
        "logged": decisions,
        "best_action": actions[best][:, None],
    } | {key: column[:, None] for key, column in support(best).items()}
    losses = pair_frame(labels, loss != 0, columns)
    usual = np.where(decisions.any(axis=1), actions[decisions.argmax(axis=1)], None)
    stages, live = pd.RangeIndex(len(witness), name="stage"), coverage["playable"].any("action")
    acts = {"action": actions[witness], "expert_action": usual} | support(witness)
    policy = pair_frame((stages, states), np.broadcast_to(live, witness.shape), acts)
    return Explanation(
        reward=name,
        shortfall=float(loss.sum()),
        losses=losses.sort_values("loss", ascending=False),
        witness=policy if len(stages) > 1 else policy.droplevel(0),
        uncovered=gain_frame(labels, gain),
        by_column=_by_column(states, actions, loss, columns["visits"]),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Advice(Shown):
    """The further episodes that met the goal in at least four of five simulated futures.

    Both numbers are None if no simulated amount did. `pairs` then lists any uncovered pairs that
    stand in the way. `theorem` is the total that Theorem 6.3 asks for, where it applies.
    """

    expert_episodes: int | None
    behavior_episodes: int | None
    theorem: SampleSize | None
    pairs: pd.DataFrame
    message: str

    def _blocks(self) -> list[Block]:
        return [self.message, Tabular(self.pairs.head(10))] if len(self.pairs) else [self.message]


_ROUNDING = 1e-9
_LEGEND = (
    "Means over {:,} simulated logs of each size and {:,} rewards; .table has each reward's. "
    "Each end is meant to miss in a share of {:g} at most, except CATY's, which are estimates."
)


def slack_of(truth: np.ndarray) -> np.ndarray:
    """A difference from the true C that is only rounding."""
    return _ROUNDING * (1 + np.where(np.isinf(truth), 0, truth))


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Shown):
    """How each method did on simulated logs.

    Attributes:
        runs: One row for each `method`, `episodes`, `repeat` and `reward`: the `truth`, the
            `estimate`, `lower` and `upper`, the method's PAC `epsilon` if it has one, and whether
            the mixing check found the log `mixed`. `posterior` and `guarded` also have the
            probability of a C at or `below` the truth, and at or `above` it, and the share of up
            to seven other rewards that `compare` has `misranked` with more than 1 - δ.
        settings: The options of each screen.
        threshold: The threshold that `decided` is for, if one was given.
    """

    runs: pd.DataFrame
    settings: Settings
    threshold: float | None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The mean absolute `error`, each end's misses, the `width` and the share `decided`."""
        truth, estimate, lower, upper = (
            self.runs[name].to_numpy() for name in ("truth", "estimate", "lower", "upper")
        )
        slack = slack_of(truth)
        threshold = np.nan if self.threshold is None else self.threshold
        unknown = np.isnan(lower) | np.isnan(upper)
        columns = {
            "error": difference(estimate, truth),
            "miss_lower": np.where(unknown, np.nan, lower > truth + slack),
            "miss_upper": np.where(unknown, np.nan, upper < truth - slack),
            "width": difference(upper, lower),
            "decided": np.where(
                unknown | np.isnan(threshold), np.nan, (upper <= threshold) | (lower > threshold)
            ),
        }
        keys = [self.runs[name] for name in ("method", "episodes", "reward")]
        return pd.DataFrame(columns, self.runs.index).groupby(keys, observed=True).mean()

    def summary(self) -> pd.DataFrame:
        """`table`, averaged over the rewards."""
        return self.table.groupby(["method", "episodes"], observed=True).mean()

    def plot(self) -> "Figure":
        """A Matplotlib figure of the error, both ends' misses and the width, by the log's size."""
        from bayes_irl.results.followup_plots import calibration  # Matplotlib is slow to import

        return calibration(self.summary(), self.settings.delta)

    def _blocks(self) -> list[Block]:
        sizes = self.runs["repeat"].nunique(), self.runs["reward"].nunique()
        shown = self.summary().dropna(axis=1, how="all")
        return [Tabular(shown), _LEGEND.format(*sizes, self.settings.delta)]


@dataclass(frozen=True, eq=False, repr=False)
class CompatibleSet(Shown):
    """The settings of a reward's parameters that the log does not rule out.

    Attributes:
        table: For each parameter: its `best` value, the ends `lower` and `upper`, and a `note`.
            The ends lie 1% of their distance beyond the furthest settings that survived, which is
            the search's tolerance. They are NaN if every setting is ruled out.
        points: The settings that the search screened, with each one's `estimate` and `lower` for
            C, and whether it is `ruled_out`.
    """

    table: pd.DataFrame
    points: pd.DataFrame
    _ranges: Float[np.ndarray, "2 axis"]
    _reach: Float[np.ndarray, "point axis"]  # the set is their convex hull
    _settings: Settings
    _notes: Sequence[str]

    def plot(self, x: str | None = None, y: str | None = None) -> "Figure":
        """The set over two parameters. Any other parameters may take any value in their ranges.

        Args:
            x: The parameter on the horizontal axis; by default the first.
            y: The parameter on the vertical axis; by default the next.
        """
        from bayes_irl.results.followup_plots import region  # Matplotlib is slow to import

        names = self.table.index.tolist()
        if len(names) < 2:
            raise InputError("The plot is for two parameters. With one, read its range in table.")
        x = next(name for name in names if name != y) if x is None else choice(x, "x", names)
        others = [name for name in names if name != x]
        y = others[0] if y is None else choice(y, "y", others)
        pair = [names.index(x), names.index(y)]
        best, reach = self.table["best"].iloc[pair], self._reach[:, pair]
        return region(self.points, best, reach, self._ranges[:, pair], self._headline())

    def _headline(self) -> str:
        settings, some = self._settings, len(self._reach)
        what = "The parameters that are not" if some else "Every setting in these ranges is"
        return (
            f"{what} ruled out at threshold {figure(settings.threshold)} (delta {settings.delta:g})"
        )

    def _blocks(self) -> list[Block]:
        return [self._headline(), Tabular(self.table), Notes(self._notes)]
