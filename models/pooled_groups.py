"""Partial pooling of the dynamics over groups, such as sites, fleets or seasons.

It fits groups that work alike but not identically, some of them with little data. Read the log
with `state=[group column, state column]`, and declare `states=` as every pair of the two, group by
group. An episode stays in its group. Each group's row is a common row plus a deviation in log
odds, and the log decides how large deviations are. Keep it to a few hundred transition cells.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl


def program(data: birl.Counts) -> None:
    group, place = data.states.names
    groups, actions = data.states.get_level_values(0).nunique(), len(data.actions)
    places = len(data.states) // groups
    shape = (groups, places, actions, places)
    axes = [group, place, "action", "next"]

    prior = dist.Dirichlet(np.ones(shape[1:])).to_event(2)
    common = numpyro.sample("common", prior, infer={"event_dims": axes[1:]})
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    prior = dist.Normal().expand(shape).to_event(4)
    deviation = numpyro.sample("deviation", prior, infer={"event_dims": axes})
    logs = jax.nn.log_softmax(jnp.log(common) + spread * deviation).reshape(-1, actions, places)
    numpyro.factor("moves", data.count @ logs[data.state, data.action, data.next_state % places])

    first = np.arange(len(data.states))[:, None, None] // places * places  # of the same group
    numpyro.deterministic("successors", np.broadcast_to(first + np.arange(places), logs.shape))
    numpyro.deterministic("transitions", jnp.exp(logs))
