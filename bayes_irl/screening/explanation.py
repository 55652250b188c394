"""Why a reward got its verdict, on the posterior-mean model.

The losses are the terms of the performance difference lemma: J* - J^expert is the sum, over the
expert's discounted visits to (s, a), of V*(s) - Q*(s, a).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int
from scipy.special import xlogy

from bayes_irl._util.wording import figure
from bayes_irl.mdp.flow import Flow
from bayes_irl.mdp.planner import BEST, OPTIMAL, Strategy, look_ahead, plan
from bayes_irl.rewards.objectives import in_units
from bayes_irl.screening.analysis import Analysis

PerPair = Float[np.ndarray, "state action reward"]
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One reward on the posterior-mean model, in the log's labels and the screen's scale.

    `losses` has the decisions at which the expert falls behind, largest first; its `loss` column
    sums to `shortfall`. `witness` is the policy that the guard sets against the expert, beside the
    expert's commonest action. `uncovered` has the untried pairs that the worst case counts on,
    and the `gain` that it expects from each beyond the model's guess.
    """

    reward: object
    shortfall: float
    losses: pd.DataFrame
    witness: pd.DataFrame
    uncovered: pd.DataFrame

    def __repr__(self) -> str:
        head = (
            f"{self.reward}: the expert falls short by {figure(self.shortfall)} on the mean model"
        )
        differs = self.witness.dropna().query("action != expert_action")
        parts = {
            "Where it loses most": self.losses,
            "Where the witness acts otherwise": differs,
            "Uncovered pairs that drive the worst case": self.uncovered,
        }
        shown = [
            f"{title} ({min(_SHOWN, len(rows))} of {len(rows):,}):\n"
            + rows.head(_SHOWN).to_string(float_format=figure)
            for title, rows in parts.items()
            if len(rows)
        ]
        return "\n\n".join([head, *shown])


def explanation_group(analysis: Analysis) -> xr.Dataset:
    loss, visits, best = _losses(analysis)
    axes = ("state", "action", "reward")
    return xr.Dataset(
        {
            "loss": (axes, _scaled(analysis, loss)),
            "visits": (axes[:2], visits),
            "best_action": (("state", "reward"), best),
            "gain": (axes, _scaled(analysis, _gains(analysis))),
            "witness": (("stage", "state", "reward"), _witness(analysis)),
        }
    )


def _scaled(analysis: Analysis, amount: PerPair) -> PerPair:
    if analysis.problem.objective == "ratio":
        optimal = analysis.mean.start @ plan(analysis.optimum, analysis.mean.kernel)[0]
        amount = in_units(amount, optimal)
    return np.where(analysis.unit == 0, amount * ~analysis.trivial, analysis.in_scale(amount))


def _advance(flow: Flow, analysis: Analysis, mass: np.ndarray, *moves: np.ndarray) -> np.ndarray:
    """The next stage's mass on the states, or with no horizon, the mass summed over all stages.

    `moves` are the weights kept on each row and sent to a target, and those targets.
    """
    kept, sent, target = (np.swapaxes(array, 0, 1) for array in moves)
    if analysis.problem.task.horizon is not None:
        return flow.forward(kept * mass, sent * mass, target)
    columns = zip(kept.T, sent.T, target.T, mass.T, strict=True)
    return np.stack(
        [flow.solve(k.T, s.T, t.T, right=m, transposed=True) for k, s, t, m in columns], 1
    )


def _stages(analysis: Analysis) -> list[Flow]:
    task, kernel = analysis.problem.task, analysis.mean.kernel
    flows = [Flow(task, kernel, stage) for stage in range(len(kernel.outcome))]
    return [flows[min(stage, len(flows) - 1)] for stage in range(task.horizon or 1)]


def _losses(analysis: Analysis) -> tuple[PerPair, np.ndarray, Int[np.ndarray, "state reward"]]:
    """Each pair's loss and discounted visits, and the action that would have lost least."""
    task, world = analysis.problem.task, analysis.mean
    values = plan(analysis.optimum, world.kernel, every_stage=True)
    mass, loss = world.start[:, None], np.zeros((*task.group.T.shape, len(task.size)))
    visits, regret = np.zeros(task.group.T.shape), np.zeros(loss.shape)
    for stage, flow in enumerate(_stages(analysis)):
        policy = world.policy[min(stage, len(world.policy) - 1), ..., None]
        later = _advance(flow, analysis, mass, policy, 0 * policy, np.zeros(policy.shape, int))
        mass = later if task.horizon is None else mass
        worth = look_ahead(task, world.kernel, values, stage=stage).action_values
        behind = np.where(np.isinf(worth), 0, values[stage][:, None] - worth)
        behind[abs(behind) <= 1e-12 * (task.size + abs(values[stage]))[:, None]] = 0
        loss += mass[:, None] * (policy * behind + (task.temperature or 0) * xlogy(policy, policy))
        regret += mass[:, None] * behind
        visits, mass = visits + mass * policy[..., 0], later
    allowed = analysis.optimum.allowed.max(axis=0).T[..., None]
    return loss, visits, np.where(allowed, regret, np.inf).argmin(axis=1).astype(np.int32)


def _gains(analysis: Analysis) -> PerPair:
    """What the best-case optimum expects of each uncovered pair, beyond the model's guess."""
    task, world, uncovered = analysis.optimum, analysis.mean, analysis.job.uncovered
    gain = np.zeros((*task.group.T.shape, len(task.size)))
    if uncovered is None:
        return gain
    hopeful = OPTIMAL.sending(uncovered, BEST)
    values = plan(task, world.kernel, hopeful, every_stage=True)
    mass = np.repeat(world.start[:, None], len(task.size), axis=1)
    for stage, flow in enumerate(_stages(analysis)):
        ahead = look_ahead(task, world.kernel, values, hopeful, stage)
        guessed = look_ahead(task, world.kernel, values, stage=stage).action_values
        chosen = ahead.action_values.argmax(axis=1)[:, None] == np.arange(gain.shape[1])[:, None]
        sent = chosen & uncovered[min(stage, len(uncovered) - 1), ..., None]
        moves = 1.0 * (chosen & ~sent), 1.0 * sent, ahead.target[task.group.T]
        later = _advance(flow, analysis, mass, *moves)
        mass = later if task.horizon is None else mass
        hope = np.subtract(ahead.action_values, guessed, where=sent, out=np.zeros(gain.shape))
        gain, mass = gain + mass[:, None] * hope, later
    return gain


def _witness(analysis: Analysis) -> Int[np.ndarray, "stage state reward"]:
    """For each reward, the witness that leads the expert more where it is judged."""
    task, world = analysis.problem.task, analysis.mean
    leads, actions = [], []
    for policy, judge in analysis.job.guard.witnesses:
        kernel = world.kernel if judge is None else judge.mean
        players = policy, Strategy(policy=world.policy)
        leads.append(
            analysis.problem.lead(*(world.start @ plan(task, kernel, p)[0] for p in players))
        )
        actions.append(policy.actions if policy.policy is None else policy.policy.argmax(axis=2))
    return np.choose(np.argmax(leads, axis=0), np.array(actions)).astype(np.int32)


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


def explain(
    name: object, found: xr.Dataset, coverage: xr.Dataset, labels: tuple[pd.Index, pd.Index]
) -> Explanation:
    """`found` is one reward's part of the explanation group."""
    loss, gain, witness = (found[key].to_numpy() for key in ("loss", "gain", "witness"))
    states, actions = labels[0], labels[1].to_flat_index().to_numpy(object)
    decisions = coverage["decisions"].to_numpy()
    columns = {
        "loss": loss,
        "visits": found["visits"].to_numpy(),
        "logged": decisions,
        "best_action": actions[found["best_action"].to_numpy()][:, None],
    }
    losses = pair_frame(labels, loss != 0, columns)
    usual = np.where(decisions.any(axis=1), actions[decisions.argmax(axis=1)], None)
    stages, live = pd.RangeIndex(len(witness), name="stage"), coverage["playable"].any("action")
    acts = {"action": actions[witness], "expert_action": usual}
    policy = pair_frame((stages, states), np.broadcast_to(live, witness.shape), acts)
    return Explanation(
        reward=name,
        shortfall=float(loss.sum()),
        losses=losses.sort_values("loss", ascending=False),
        witness=policy if len(stages) > 1 else policy.droplevel(0),
        uncovered=pair_frame(labels, gain > 0, {"gain": gain}).sort_values("gain", ascending=False),
    )
