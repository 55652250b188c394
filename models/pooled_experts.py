"""One expert among several, whose policies are partly pooled.

It fits colleagues who were trained alike and each left a short log. Every expert's policy is a
common policy plus a deviation in log odds, and the log decides how large deviations are. The
program records the policy of the expert being screened, and leaves the dynamics to the default
model. Read all the logs with the same `states=` and `actions=`, and then:

    colleagues = [birl.fit(log).counts.decisions for log in other_logs]
    model = functools.partial(program, colleagues=colleagues)
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl


def program(data: birl.Counts, colleagues: Sequence[np.ndarray] = ()) -> None:
    """`colleagues` holds each other expert's (state, action) counts."""
    decisions, axes = np.stack([data.decisions, *colleagues]), ["expert", "state", "action"]

    prior = dist.Normal(0, 2).expand(data.decisions.shape).to_event(2)
    common = numpyro.sample("common", prior, infer={"event_dims": axes[1:]})
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    prior = dist.Normal().expand(decisions.shape).to_event(3)
    deviation = numpyro.sample("deviation", prior, infer={"event_dims": axes})
    logs = jax.nn.log_softmax(jnp.where(data.legal, common + spread * deviation, -jnp.inf))
    numpyro.factor("choices", jnp.sum(decisions * jnp.where(data.legal, logs, 0)))

    numpyro.deterministic("policy", jnp.exp(logs[0]))
