"""A mouse in a maze, whose goal switches. This is a whole model, built on `birl.Likelihood`.

The maze is a binary tree, with water at one dead end and the way home at its root. The worth of the
water follows a hidden Markov chain of two goals, which restarts with each bout. The mouse plans as
if its present goal will stay.

    python models/switching_goals.py labyrinth_steps.csv goal.png

The file has a row for each move, in order, with `session`, `bout`, `node` and `next_node`. The
children of node n are 2n + 1 and 2n + 2, and 127 is the exit. Rosenberg, Zhang, Perona and Meister
(2021) publish such records at https://github.com/markusmeister/Rosenberg-2021-Repository.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS, init_to_value

import bayes_irl as birl

WATER = 116
REWARD = f"water*(next_node == {WATER}) + home*terminated + inward*(action != 'out')"
OUT, IN = "where(node == 0, 127, (node - 1)//2)", "2*node + 1 + (action == 'even')"
TREE = birl.Dynamics(
    {"node": f"where(action == 'out', {OUT}, {IN})"}, terminated="next_node == 127"
)


class Mouse:
    """Calling it runs the NumPyro program."""

    def __init__(self, moves: pd.DataFrame) -> None:
        child = moves["next_node"] - 2 * moves["node"]
        moves = moves.assign(action=np.select([child == 1, child == 2], ["odd", "even"], "out"))
        self.log = birl.read_log(
            moves,
            episode=["session", "bout"],
            state="node",
            next_state="next_node",
            terminated="next_node == 127",
        )
        self.likelihood = birl.Likelihood(
            self.log,
            REWARD,
            parameters=["water", "home", "inward"],
            discount=0.95,
            legal="node < 63 or action == 'out'",
            model=TREE,
        )

    def __call__(self) -> None:
        values = {
            "water": numpyro.sample("water", dist.Normal(0, 10).expand([2])),
            "home": numpyro.sample("home", dist.Normal(0, 100)),
            "inward": numpyro.sample("inward", dist.Normal(0, 10)),
            "stay": numpyro.sample("stay", dist.Uniform().expand([2])),
            "first": numpyro.sample("first", dist.Uniform()),
        }
        numpyro.factor("moves", self.marginal(self.by_goal(values), values))

    def by_goal(self, values: dict[str, Any]) -> Array:
        """Each move's log-probability under each goal."""
        under = jax.vmap(lambda water: self.likelihood.log_prob(values | {"water": water}))
        return under(jnp.asarray(values["water"])).T

    def marginal(self, by_goal: Array, values: dict[str, Any]) -> Array:
        """The forward algorithm. `first` is the probability that a bout opens with goal 1."""
        stay, first = values["stay"], jnp.array([1 - values["first"], values["first"]])
        switch = jnp.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])

        def step(belief: Array, move: tuple[Array, Array]) -> tuple[Array, Array]:
            opens, log_prob = move
            joint = jnp.where(opens, first, belief @ switch) * jnp.exp(log_prob)
            return joint / joint.sum(), jnp.log(joint.sum())

        return jax.lax.scan(step, first, (self.log.stage == 0, by_goal))[1].sum()

    def goal(self, values: dict[str, Any]) -> Array:
        """The probability of goal 1 at each move, given all the moves. It is a derivative."""
        return jax.grad(self.marginal)(self.by_goal(values), values)[:, 1]

    def plot(self, values: dict[str, Any], bout: int) -> Figure:
        own = self.log.episode == bout
        at_water = np.flatnonzero(self.log.states[self.log.state[own]] == WATER)
        figure = Figure(figsize=(8, 2.4), layout="constrained")
        axes = figure.add_subplot(xlabel="move", ylabel="P(seeking water)")
        axes.plot(np.asarray(self.goal(values))[own])
        axes.plot(at_water, np.full(len(at_water), 1.06), "v", label="at the water")
        figure.legend(loc="outside upper right", frameon=False)
        return figure


if __name__ == "__main__":
    numpyro.enable_x64()
    mouse = Mouse(pd.read_csv(sys.argv[1]))
    start = init_to_value(values={"water": jnp.array([0.0, 10.0]), "home": 70.0, "inward": 4.0})
    sampler = MCMC(
        NUTS(mouse, init_strategy=start, dense_mass=True), num_warmup=200, num_samples=300
    )
    sampler.run(jax.random.key(0))
    sampler.print_summary()
    means = {name: draws.mean(axis=0) for name, draws in sampler.get_samples().items()}
    visits = np.bincount(mouse.log.episode, mouse.log.states[mouse.log.state] == WATER)
    mouse.plot(means, bout=int(np.argmin(abs(visits - 4)))).savefig(sys.argv[2], dpi=110)
