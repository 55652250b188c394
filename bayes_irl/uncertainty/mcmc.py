"""The one NUTS runner (Hoffman and Gelman 2014), and the checks of its chains.

It samples a NumPyro program or a potential, in float64. A chain is compiled once, and the chains
run side by side in threads.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

from bayes_irl._util.arviz_data import CHAINS, arviz_module
from bayes_irl._util.checks import Check, within
from bayes_irl._util.compiled import our_modes
from bayes_irl._util.threads import progress_bar, threads

SHORTEST_CHAIN = 250
"""Shorter chains cannot be diagnosed, so fewer draws are taken by thinning these."""

STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
    "adapt_state.step_size": "step_size",
}
"""NumPyro's extra fields, and ArviZ's names for them."""

_MOST_R_HAT = 1.05
_LEAST_EFFECTIVE = 100
_KEPT = 8  # compiled chains


class Tuning(NamedTuple):
    warmup: int = 500
    target_accept: float = 0.9
    max_tree_depth: int = 10
    dense_mass: bool = False


class Chains(NamedTuple):
    """Named quantities, and the sampler's statistics under ArviZ's names, over (chain, draw)."""

    latent: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]

    def thinned(self, draws: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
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


def _chain(how: tuple, shared: Any, inverse_mass: Any, key: Any, start: Any) -> tuple[Any, Any]:
    program, potential, tuning, length = how
    if program is not None:
        program = handlers.block(
            partial(program, shared), lambda site: site["type"] == "deterministic"
        )
    kernel = NUTS(
        program,
        potential_fn=None if potential is None else partial(potential, shared),
        inverse_mass_matrix=inverse_mass,
        target_accept_prob=tuning.target_accept,
        max_tree_depth=tuning.max_tree_depth,
        dense_mass=tuning.dense_mass,
    )
    sampler = MCMC(kernel, num_warmup=tuning.warmup, num_samples=length, progress_bar=False)
    sampler.run(key, init_params=start, extra_fields=(*STATISTICS, "potential_energy"))
    return sampler.get_samples(), sampler.get_extra_fields()


@lru_cache(_KEPT)
def _compiled_chain(how: tuple, tree: Any, shapes: tuple) -> Callable:
    """Compiled ahead of the threads, since NumPyro cannot be traced in several at once."""
    return jax.jit(partial(_chain, how)).lower(*tree.unflatten(shapes)).compile()


def run_nuts(
    *,
    program: Callable[[Any], Any] | None = None,
    potential: Callable[[Any, Any], Any] | None = None,
    shared: Any = None,
    key: Any,
    draws: int,
    tuning: Tuning,
    starts: Any = None,
    inverse_mass: Float[np.ndarray, "coordinate *coordinate"] | None = None,
    progress: bool | None = False,
) -> Chains:
    """Four chains that hold at least `draws` in all. `Chains.thinned` gives exactly that many.

    Args:
        program: A NumPyro program, called as `program(shared)`. Its latent sites are sampled.
        potential: In place of that, minus the log density, as `potential(shared, point)`. A point
            is a dictionary of arrays, or one array, whose draws are then named "point".
        shared: A pytree of data. The same function and shapes are not compiled again.
        key: The source of all four chains' random numbers.
        draws: How many are wanted.
        tuning: NUTS's settings.
        starts: A point for each chain, along a first axis. A potential needs them. A program's
            are optional, and in its unconstrained coordinates.
        inverse_mass: Where adaptation starts: the covariance with `dense_mass`, else variances.
        progress: Whether to show a bar.
    """
    kept = -(-draws // CHAINS)
    how = program, potential, tuning, kept * -(-SHORTEST_CHAIN // kept)
    with our_modes():
        common, own = jax.device_put(
            ((shared, inverse_mass), (jax.random.split(key, CHAINS), starts))
        )
        arguments = [(*common, *jax.tree.map(itemgetter(chain), own)) for chain in range(CHAINS)]
        shapes, tree = jax.tree.flatten(jax.eval_shape(lambda same: same, arguments[0]))
        compiled_chain = _compiled_chain(how, tree, tuple(shapes))

    def run(own: tuple) -> tuple[Any, Any]:
        with our_modes():
            return jax.device_get(compiled_chain(*own))

    with ThreadPoolExecutor(min(threads(), CHAINS)) as pool:
        bar = progress_bar(progress, "chain", pool.map(run, arguments), desc="NUTS", total=CHAINS)
        latent, fields = jax.tree.map(lambda *chains: np.stack(chains), *bar)
    statistics = {name: fields[field] for field, name in STATISTICS.items()}
    statistics["lp"] = -fields["potential_energy"]
    statistics["tree_depth"] = np.frexp(fields["num_steps"])[1]  # depth d takes under 2^d steps
    return Chains(latent if isinstance(latent, dict) else {"point": latent}, statistics)


def mixing(chains: Float[np.ndarray, "chain draw *shape"]) -> tuple[float, float]:
    """The largest rank-normalised split R-hat and the least bulk effective sample size."""
    flat = chains.reshape(*chains.shape[:2], -1)
    varying = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
    if flat.shape[1] < 4 or not varying.size:
        return 1.0, flat.shape[0] * flat.shape[1]
    if len(varying) == 1:  # R-hat needs two chains
        varying = np.concatenate(np.split(varying[:, : flat.shape[1] // 2 * 2], 2, axis=1))
    arviz, site = arviz_module(), xr.Dataset({"site": (("chain", "draw", "entry"), varying)})
    with np.errstate(all="ignore"):  # chains that never move have no variance
        return float(arviz.rhat(site)["site"].max()), float(arviz.ess(site)["site"].min())


def chain_checks(chains: Chains, *, mend: str) -> list[Check]:
    """Divergences, and the worst R-hat and effective sample size. `mend` is for the first two."""
    diverging = chains.statistics.get("diverging", np.zeros(0))
    r_hats, sizes = np.transpose([mixing(own) for own in chains.latent.values()])
    names, r_hat, size = list(chains.latent), r_hats.max(), sizes.min()
    diverged = (
        f"NUTS diverged in {diverging.sum():,} of {diverging.size:,} draws, so the posterior may "
        f"be wrong: {mend}."
    )
    disagree = (
        f"The chains disagree (R-hat is {r_hat:.3g} for {names[r_hats.argmax()]!r}, above "
        f"{_MOST_R_HAT}), so the posterior may be wrong: {mend}."
    )
    few = (
        f"The effective sample size is {size:.0f} for {names[sizes.argmin()]!r}, below "
        f"{_LEAST_EFFECTIVE}, so the interval is rough: take more draws."
    )
    return [
        within("divergences", diverging.sum(), 0, 0, fault=diverged),
        within("R-hat", r_hat, 0, _MOST_R_HAT, fault=disagree),
        within("effective sample size", size, _LEAST_EFFECTIVE, np.inf, fault=few),
    ]
