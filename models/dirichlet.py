"""The textbook model: a Dirichlet for each transition row, and one for each state's policy.

It fits a handful of states that are all well logged, and is the skeleton to start your own from.
It takes every action as legal. `birl.DirichletModel(concentration=1, policy_concentration=1)` is
the same posterior in closed form, and far quicker.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl


def program(data: birl.Counts, concentration: float = 1.0) -> None:
    states, actions = data.decisions.shape
    outcomes = states + bool((data.next_state < 0).any())  # -1, the last, is an unnamed ending
    prior = np.full((states, actions, outcomes), concentration)
    transitions = numpyro.sample("transitions", dist.Dirichlet(prior).to_event(2))
    logged = transitions[data.state, data.action, data.next_state]
    numpyro.factor("moves", data.count @ jnp.log(logged))

    prior = np.full((states, actions), concentration)
    policy = numpyro.sample("policy", dist.Dirichlet(prior).to_event(1))
    numpyro.factor("choices", jnp.sum(data.decisions * jnp.log(policy)))
