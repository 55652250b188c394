"""An expert who changes from its first episode to its last, and is judged as it ended.

It fits an animal or a trainee whose episodes are labelled in the order in which they took place.
The log odds of each action move in a straight line over the episodes. The program records the last
episode's policy, and leaves the dynamics to the default model.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl


def program(data: birl.Counts) -> None:
    prior, axes = dist.Normal(0, 2).expand(data.legal.shape).to_event(2), ["state", "action"]
    first = numpyro.sample("first", prior, infer={"event_dims": axes})
    change = numpyro.sample("change", prior, infer={"event_dims": axes})

    rows = data.expert
    progress = rows.episode / max(len(data.episodes) - 1, 1)
    logits = first[rows.state] + progress[:, None] * change[rows.state]
    logits = jnp.where(data.legal[rows.state], logits, -jnp.inf)
    numpyro.sample("actions", dist.Categorical(logits=logits), obs=rows.action)

    numpyro.deterministic("policy", jax.nn.softmax(jnp.where(data.legal, first + change, -jnp.inf)))
