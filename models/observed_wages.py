"""Careers, with the wages that were earned. This is a whole model, built on `birl.Likelihood`.

The wage equations appear twice: in the reward that the men plan for, and as the mean of each
logged log wage. Its normal error is unseen before the choice, and a man plans for the median wage.

    python models/observed_wages.py careers.csv

examples/careers says how to make the file.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_median

import bayes_irl as birl

WORK = ["white", "blue", "military"]
YEARS = ["school", "xwhite", "xblue", "xmilitary"]
RULES = birl.Dynamics(
    {"age": "age + 1"} | {x: f"{x} + (choice == '{x.removeprefix('x')}')" for x in YEARS}
)
TASTES = ["home", "military", "white", "study", "college", "graduate", "older"]
WAGES = [f"{work}_{term}" for work in WORK for term in ["level", *YEARS]]
PAY = [
    f"(choice == '{work}')*exp({work}_level + {' + '.join(f'{work}_{x}*{x}' for x in YEARS)})/1000"
    for work in WORK
]
REWARD = f"""{" + ".join(PAY)}
+ (choice == 'white')*white + (choice == 'military')*military + (choice == 'home')*home
+ (choice == 'school')*(study + college*(school >= 12) + graduate*(school >= 16) + older*(age - 16))
"""


class Careers:
    """Calling it runs the NumPyro program."""

    def __init__(self, years: pd.DataFrame) -> None:
        log = birl.read_log(
            years, episode="id", state=["age", *YEARS], action="choice", terminated=False
        )
        self.likelihood = birl.Likelihood(
            log,
            REWARD,
            parameters=[*TASTES, *WAGES, "noise"],
            horizon=11,
            discount=0.95,
            temperature="noise",
            model=RULES,
        )
        paid = years[years["wage"].notna() & years["choice"].isin(WORK)]
        self.work, self.log_wage = pd.Index(WORK).get_indexer(paid["choice"]), np.log(paid["wage"])
        self.years = paid[YEARS].to_numpy(float)

    def __call__(self) -> None:
        values = {name: numpyro.sample(name, dist.Normal(0, 20)) for name in TASTES}
        values["noise"] = numpyro.sample("noise", dist.LogNormal(1, 1))
        level = numpyro.sample("level", dist.Normal(8.5, 1).expand([len(WORK)]))
        slope = numpyro.sample("slope", dist.Normal(0, 0.2).expand([len(WORK), len(YEARS)]))
        sd = numpyro.sample("sd", dist.HalfNormal(1).expand([len(WORK)]))

        mean = level[self.work] + (slope[self.work] * self.years).sum(axis=1)
        numpyro.sample("log_wage", dist.Normal(mean, sd[self.work]), obs=self.log_wage.to_numpy())
        values |= dict(zip(WAGES, jnp.column_stack([level, slope]).ravel(), strict=True))
        numpyro.factor("choices", self.likelihood.log_prob(values))


if __name__ == "__main__":
    numpyro.enable_x64()
    kernel = NUTS(Careers(pd.read_csv(sys.argv[1])), init_strategy=init_to_median, dense_mass=True)
    sampler = MCMC(kernel, num_warmup=500, num_samples=500)
    sampler.run(jax.random.key(0))
    sampler.print_summary()
