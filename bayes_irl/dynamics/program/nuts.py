"""Chains of a program's latent sites, from NUTS or from the user, and what is wrong with them."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

from bayes_irl._util.arviz_data import CHAINS, arviz_module
from bayes_irl._util.progress import progress_bar
from bayes_irl.dynamics.coordinates import in_site_order
from bayes_irl.dynamics.program.tracing import Bound, Site, Values

SHORTEST_CHAIN = 250
"""Shorter chains cannot be diagnosed, so fewer draws are taken by thinning these."""

_MOST_R_HAT = 1.05
_LEAST_EFFECTIVE = 100
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
    "adapt_state.step_size": "step_size",
}


class Chains(NamedTuple):
    """Latent sites and the sampler's statistics, over (chain, draw, ...)."""

    latent: Values
    statistics: Values

    def thinned(self, draws: int) -> tuple[Values, Values]:
        """Evenly spaced draws, end to end. One diverges if any that it stands for did."""
        total = int(np.prod(next(iter(self.latent.values())).shape[:2]))
        kept = np.arange(draws) * total // draws
        latent, statistics = (
            {name: array.reshape(total, *array.shape[2:])[kept] for name, array in part.items()}
            for part in self
        )
        if "diverging" in statistics:
            diverging = self.statistics["diverging"].ravel()
            statistics["diverging"] = np.logical_or.reduceat(diverging, kept)
        return latent, statistics


def run_nuts(bound: Bound, keys: jax.Array, draws: int, progress: bool | None) -> Chains:
    """One chain for each key. They share one compiled function, and run side by side."""
    program, kept = bound.program, draws // len(keys)

    def chain(key: jax.Array) -> tuple[Any, Any]:
        kernel = NUTS(
            handlers.block(bound, lambda site: site["type"] == "deterministic"),
            target_accept_prob=program.target_accept,
            max_tree_depth=program.max_tree_depth,
            dense_mass=program.dense_mass,
        )
        length = kept * -(-SHORTEST_CHAIN // kept)
        sampler = MCMC(kernel, num_warmup=program.warmup, num_samples=length, progress_bar=False)
        sampler.run(key, extra_fields=tuple(_STATISTICS))
        return sampler.get_samples(), sampler.get_extra_fields()

    with bound.blamed():
        compiled = jax.jit(chain).lower(keys[0]).compile()
    with ThreadPoolExecutor(len(keys)) as pool:
        running = pool.map(lambda key: jax.device_get(compiled(key)), list(keys))
        bar = progress_bar(progress, "chain", running, desc="NUTS", total=len(keys))
        latent, fields = jax.tree.map(lambda *chains: np.stack(chains), *bar)
    if not np.isfinite(fields["energy"]).any(axis=1).all():
        raise bound.error(
            "its log density is not finite where NUTS starts. Look for logged data that it rules "
            "out, a concentration of 0, or 0 * log(0): jax.scipy.special.xlogy avoids that."
        )
    return Chains(latent, {name: fields[field] for field, name in _STATISTICS.items()})


def given_chains(bound: Bound, sites: dict[str, Site]) -> Chains:
    """The user's own draws of the latent `sites`. Draws with no chains are cut into four."""
    samples, statistics = bound.program.samples, {}
    if isinstance(samples, MCMC):
        fields = samples.get_extra_fields(group_by_chain=True)
        statistics = {name: fields[key] for key, name in _STATISTICS.items() if key in fields}
        samples, leading = samples.get_samples(group_by_chain=True), 2
    elif hasattr(samples, "posterior"):
        stored = getattr(samples, "sample_stats", {})
        statistics = {
            name: stored[name].transpose("chain", "draw")
            for name in _STATISTICS.values()
            if name in stored
        }
        samples, leading = samples.posterior, 2
    elif isinstance(samples, Mapping):
        leading = 2 if "chain" in getattr(samples, "dims", ()) else 1
    else:
        raise bound.error(
            f"samples must be an MCMC, an idata or a dict of arrays, not {type(samples).__name__}."
        )
    latent = {}
    for name, site in sites.items():
        key = name if name in samples else name.replace("/", ".")
        if key not in samples:
            raise bound.error(f"samples has no draws of the latent site {name!r}. Add them.")
        own = samples[key]
        own = in_site_order(own, name, site, bound) if isinstance(own, xr.DataArray) else own
        latent[name] = array = np.array(own, None if site.discrete else float)
        wanted = (*next(iter(latent.values())).shape[:leading], *site.value.shape)
        if array.shape != wanted or array.ndim != leading + site.value.ndim or not array.size:
            axes = ", ".join(["chain", "draw"][-leading:] + list(map(str, site.value.shape)))
            raise bound.error(
                f"samples of {name!r} have shape {array.shape}. Give ({axes}), with equally many "
                "draws of every site."
            )
    if leading == 1:
        chains = 1 if len(array) % CHAINS else CHAINS
        latent = {name: a.reshape(chains, -1, *a.shape[1:]) for name, a in latent.items()}
    return Chains(latent, {name: np.array(array) for name, array in statistics.items()})


def mixing(chains: np.ndarray) -> tuple[float, float]:
    """The largest R-hat and the least effective sample size of a site over (chain, draw, ...)."""
    flat = chains.reshape(*chains.shape[:2], -1)
    varying = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
    if flat.shape[1] < 4 or not varying.size:
        return 1.0, flat.shape[0] * flat.shape[1]
    if len(varying) == 1:  # R-hat needs two chains
        varying = np.concatenate(np.split(varying[:, : flat.shape[1] // 2 * 2], 2, axis=1))
    arviz, site = arviz_module(), xr.Dataset({"site": (("chain", "draw", "entry"), varying)})
    with np.errstate(all="ignore"):  # chains that never move have no variance
        return float(arviz.rhat(site)["site"].max()), float(arviz.ess(site)["site"].min())


def sampler_faults(chains: Chains) -> Iterator[str]:
    diverging = chains.statistics.get("diverging", np.zeros(0))
    if diverging.any():
        yield (
            f"NUTS diverged in {diverging.sum():,} of {diverging.size:,} draws, so the posterior "
            "may be wrong: raise target_accept in birl.Program, or reparameterise."
        )
    r_hat, effective = (
        dict(zip(chains.latent, column, strict=True))
        for column in zip(*map(mixing, chains.latent.values()), strict=True)
    )
    if r_hat[site := max(r_hat, key=r_hat.__getitem__)] > _MOST_R_HAT:
        yield (
            f"The chains disagree (R-hat is {r_hat[site]:.3g} for {site!r}, above {_MOST_R_HAT}), "
            "so the posterior may be wrong: raise warmup in birl.Program, or reparameterise."
        )
    if effective[site := min(effective, key=effective.__getitem__)] < _LEAST_EFFECTIVE:
        yield (
            f"The effective sample size is {effective[site]:.0f} for {site!r}, below "
            f"{_LEAST_EFFECTIVE}, so the interval is rough: take more draws."
        )
