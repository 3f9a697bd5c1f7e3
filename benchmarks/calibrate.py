"""Set the constants of the default band, and show what each part of it is worth.

python benchmarks/calibrate.py curves|surfaces [--replicates N] [--ablate]

It fits the populations once, and keeps what the band is made of. It then finds the narrowest band
that covers as often as asked, overall and in each family, by gradient descent.
"""

import argparse
import concurrent.futures
import functools
import pathlib
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import populations
from record import record

from jaxcart.bands import default
from jaxcart.likelihoods.names import read_likelihood
from jaxcart.study import settings

KEY = jax.random.key(2024)
# The most misses: over the Gaussian population, in a family of it, on a fixed signal, and in any
# other setting.
OVERALL, IN_A_FAMILY, ON_A_SIGNAL, ELSEWHERE = 0.04, 0.085, 0.055, 0.062
LEVELS = np.array([0.5, 0.8, 0.99])
POSITIVE = {
    "tempering",
    "rough_variance",
    "effects_variance",
    "base",
    "ceiling",
    "hint",
    "runs",
    "most_runs",
}
# What each constant is when its part of the band is left out.
ABSENT = {
    "rough_odds": -1e9,
    "effects_odds": -1e9,
    "tempering": 1.0,
    "growth": 0.0,
    "ceiling": 100.0,
    "faintness": 0.0,
    "hint": 1e-9,
    "runs": 1e-9,
}


@eqx.filter_jit
def replicates(experiment, indices):
    """For each: the band's ingredients, the truth on their scale, and the unit of that scale."""

    def one(index):
        draw = experiment.draw(index)
        f, layout, solution = draw.truth, draw.layout, experiment.fit(draw)
        linked, points = solution.posterior, layout.point_of_row
        whole = linked.trees.mean()
        link = experiment.likelihood.link(solution.units.standardize(f.ravel()))
        truth = whole.at[points].set(linked.units.standardize(link))
        shares = jnp.zeros_like(whole).at[points].add(1 / f.size)
        unit = solution.units.scale * linked.units.scale
        return linked.trees.ingredients(), whole + linked.straightened(truth - whole), shares, unit

    return jax.lax.map(one, indices)


def simulate(count, number, arguments):
    """The replicates of all families in one setting, stacked, and the family of each."""
    arguments = dict(arguments)
    likelihood = read_likelihood(arguments.pop("likelihood", "gaussian"))
    common = (), likelihood, arguments.pop("trials", 1.0), False, True
    blank = {"n": None, "signal_sd": None, "noise_scale": 1.0, "noise": "gaussian"}
    truths = settings.choices(arguments.pop("truth"), "truth")
    arguments = blank | {"design": None, "model": None} | arguments
    parts = [
        replicates(
            settings.build_experiment(KEY, *common, truth=truth, **arguments),
            np.arange(count) + count * (20 * number + family),
        )
        for family, (_, truth) in enumerate(truths)
    ]
    stacked = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
    return stacked, np.repeat([name for name, _ in truths], count)


def scores(constants, batches, level=0.95):
    """For each replicate: the log of how far the truth strays in half-widths, and of the width."""

    def one(parts, truth, shares, unit):
        lower, upper = default.edges(parts, level, constants)
        distance = jnp.abs(2 * truth - lower - upper) / (upper - lower)
        worst = jnp.max(distance, where=shares > 0, initial=1e-6)
        return jnp.log(worst), jnp.log(unit * jnp.sum(shares * (upper - lower)))

    return tuple(
        map(jnp.concatenate, zip(*(jax.vmap(one)(*each) for each in batches), strict=True))
    )


def thinned(constants, batch, keep=24):
    """Only the points that nearly decide coverage, and a spread of others for the width."""

    def one(parts, truth, shares, unit):
        lower, upper = default.edges(parts, 0.95, constants)
        distance = (shares > 0) * jnp.abs(2 * truth - lower - upper) / (upper - lower)
        spread = jnp.searchsorted(jnp.cumsum(shares), (jnp.arange(keep) + 0.5) / keep)
        kept = jnp.concatenate([jax.lax.top_k(distance, keep)[1], spread])
        parts = jax.tree.map(lambda a: a[..., kept] if a.shape[-1:] == truth.shape else a, parts)
        weights = jnp.concatenate([1e-9 * (shares[kept[:keep]] > 0), jnp.full(keep, 1 / keep)])
        return parts, truth[kept], weights, unit

    return jax.vmap(one)(*batch)


def calibrate(start, fixed, batches, importance, cells, limits, steps=400):
    """Descend on the log width plus a price on misses, which rises in any cell with too many."""

    def constants(free):
        values = {name: jnp.exp(v) if name in POSITIVE else v for name, v in free.items()}
        return start._replace(**values, **fixed)

    def loss(free, prices, batches):
        strays, widths = scores(constants(free), batches)
        return importance @ widths + prices @ cells @ (
            0.02 * jax.nn.softplus(strays / 0.02)
        ), strays

    @jax.jit
    def step(free, state, prices, batches):
        gradient, strays = jax.grad(loss, has_aux=True)(free, prices, batches)
        updates, state = optimizer.update(gradient, state)
        surplus = jnp.clip(cells @ (strays > 0) / limits - 1, -1, 1)
        return optax.apply_updates(free, updates), state, (prices + 1e-3) * jnp.exp(0.08 * surplus)

    free = {
        name: jnp.log(value) if name in POSITIVE else jnp.float32(value)
        for name, value in start._asdict().items()
        if name not in {*fixed, "level_power"}
    }
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps, 0.02), b2=0.99)
    state, prices, thin = (
        optimizer.init(free),
        jnp.full(len(limits), 0.3).at[0].set(8),
        jax.jit(thinned),
    )
    for count in range(steps):
        if count % 50 == 0:
            some = [thin(constants(free), batch) for batch in batches]
            some = [jax.tree.map(lambda *each: jnp.concatenate(each), *some)]
        free, state, prices = step(free, state, prices, some)
    return jax.tree.map(lambda value: round(float(value), 3), constants(free))


def with_levels(constants, batches, main):
    """The greatest power at which the lower levels cover with two points to spare."""
    coverage = jax.jit(lambda *arguments: main @ (scores(*arguments)[0] < 0))
    for power in np.arange(50, 10, -1) / 100:
        constants = constants._replace(level_power=float(power))
        found = np.array([coverage(constants, batches, level) for level in LEVELS])
        if (found[:2] > LEVELS[:2] + 0.02).all():
            break
    print(f"levels {LEVELS} cover {found.round(3)}")
    return constants


def main(kind, count, ablate, keep):
    core = populations.SURFACES if kind == "surfaces" else populations.GAUSSIAN
    others = {} if kind == "surfaces" else populations.HEADLINE
    mixed = (
        {}
        if kind == "surfaces"
        else populations.CORRELATED | populations.OTHER_NOISE | populations.COUNTS
    )
    everything = core | others | mixed
    counts = [count // 4 if name in {*mixed, "64 x 64"} else count for name in everything]
    if keep and keep.exists():
        found = pickle.loads(keep.read_bytes())
    else:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            found = list(pool.map(simulate, counts, range(len(everything)), everything.values()))
        if keep:
            keep.write_bytes(pickle.dumps(found))
    batches, names = zip(*found, strict=True)
    setting, family = np.repeat(list(everything), list(map(len, names))), np.concatenate(names)
    is_core = np.isin(setting, list(core))

    cells = {"all": (is_core, OVERALL)}
    cells |= {
        name: (is_core & (family == name), IN_A_FAMILY) for name in np.unique(family[is_core])
    }
    cells |= {name: (setting == name, 0.07) for name in core}
    cells |= {name: (setting == name, IN_A_FAMILY if "AR" in name else ELSEWHERE) for name in mixed}
    for name in np.unique(family[np.isin(setting, list(others))]):
        cells[f"signal {name}"] = (
            ~is_core & (family == name) & np.isin(setting, list(others)),
            ON_A_SIGNAL,
        )
    if kind == "curves":  # a group that is 2 to 4 standard errors out is the hardest to hold
        cells["one odd"] = (family == "one odd", 0.035)
    members = np.array([mask / mask.sum() for mask, _ in cells.values()], np.float32)
    limits = np.array([limit for _, limit in cells.values()], np.float32)
    # Most real curves are smooth, so the width on those counts for more.
    is_smooth = is_core & np.isin(family, ["textbook", "smooth", "matern52"])
    importance = sum(
        share * mask / max(mask.sum(), 1)
        for share, mask in [
            (0.5, is_core),
            (0.35, is_smooth),
            (0.2, ~is_core),
            (0.3, setting == "headline"),
        ]
    )
    run = functools.partial(
        calibrate, batches=batches, importance=importance, cells=members, limits=limits
    )

    def report(title, constants):
        strays, widths = jax.jit(scores)(constants, batches)
        results = zip(cells, members @ (strays < 0), np.exp(members @ widths), strict=True)
        print(f"{title}:", "; ".join(f"{n} {c:.3f} @ {w:.2f}" for n, c, w in results), flush=True)
        return f"{np.exp(members[0] @ widths):.2f}"

    start = default.SURFACES if kind == "surfaces" else default.CURVES
    # On a surface these would stay near zero, or the population does not exercise them.
    left_out = {"growth": 0.0, "faintness": 0.0, "hint": 0.0, "hurdle": 0.0}
    shared = "runs", "most_runs", "effects_odds", "effects_variance"
    borrowed = {name: getattr(default.CURVES, name) for name in shared}
    unused = left_out | borrowed if kind == "surfaces" else {}
    best = with_levels(run(start, unused), batches, members[0])
    print(best)
    row = {"": kind, "whole": report("the whole band", best)}
    if ablate:
        for name, value in ABSENT.items():
            is_used, title = name not in unused, f"no {name}"
            row[title] = report(title, run(best, unused | {name: value})) if is_used else ""
        record("ablation", pd.DataFrame([row]), keys=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["curves", "surfaces"])
    parser.add_argument("--replicates", type=int, default=200, help="of each family and design")
    parser.add_argument("--ablate", action="store_true")
    parser.add_argument("--keep", type=pathlib.Path, help="a file in which to keep the fits")
    options = parser.parse_args()
    main(options.kind, options.replicates, options.ablate, options.keep)
