"""Every pair of tree prior and coefficient prior, against a list of all trees."""

import math

import heap_trees as reference
import jax
import numpy as np
import pytest
from scipy import integrate

import jaxcart as jc

Y = np.array([0.3, -0.1, 0.2, 2.1, 1.9, 2.4, 2.2, 1.6])


def semi_dense(weight, levels):
    return lambda tree: weight(tree) * tree[: 2**levels].all()


def flat(tree, decay):
    size = tree.sum()
    return size ** (-decay / math.log(2)) * (tree[:size].all() and size.item().bit_count() == 1)


def tree_prior(name, u, n):
    """A prior with a hyperparameter set by u in (0, 1), and its weight written from the paper."""
    if name.startswith("dense "):
        prior, weight = tree_prior(name.removeprefix("dense "), u, n)
        return jc.SemiDense(prior, 2), semi_dense(weight, 2)
    gamma = 1.1 + 3 * u
    return {
        "gamma": (jc.GaltonWatson(gamma), reference.galton_watson(lambda j: gamma**-j)),
        "alpha": (
            jc.GaltonWatson(alpha=u, beta=2 * u),
            reference.galton_watson(lambda j: u * (1 + j) ** (-2 * u)),
        ),
        "uniform": (jc.ConditionallyUniform(9 * u), reference.conditionally_uniform(9 * u)),
        "exponential": (jc.Exponential(u), lambda tree: n ** (-u * tree.sum())),
        "flat": (jc.Flat(u), lambda tree: flat(tree, u)),
        "spike": (
            jc.SpikeAndSlab(gamma),
            lambda mask: math.prod(
                abs(1 - mask[i] - gamma ** -reference.level(i)) for i in range(1, len(mask))
            ),
        ),
    }[name]


def laplace(y, noise_scale, design, scales):
    """Each coefficient by quadrature."""
    n, sd = len(y), noise_scale / math.sqrt(len(y))
    observed = design.T @ y / n

    def integral(x, scale, power):
        def integrand(b):
            return b**power * np.exp(-(((x - b) / sd) ** 2) / 2 - abs(b) / scale) / (2 * scale)

        ends = abs(x) + 12 * sd
        sides = ((-ends, 0), (0, ends))
        return sum(integrate.quad(integrand, *s, epsabs=0, epsrel=1e-12)[0] for s in sides)

    mass, first, second = (np.vectorize(integral)(observed, scales, p) for p in range(3))
    loc, variance = first / mass, second / mass - (first / mass) ** 2

    def given(tree):
        rest = y - design[:, tree] @ observed[tree]
        log_noise = -(n * np.log(2 * np.pi * noise_scale**2) + rest @ rest / noise_scale**2) / 2
        return (
            log_noise + np.log(mass[tree]).sum(),
            design @ (tree * loc),
            design**2 @ (tree * variance),
        )

    return given


def coefficient_prior(name, rng, y, noise_scale, weights, design):
    depth = reference.level(design.shape[1])
    scales = rng.uniform(0.05, 2, depth)
    by_node = scales[[max(reference.level(i), 0) for i in range(2**depth)]]
    if name == "laplace":
        return jc.LaplacePrior(scales), laplace(y, noise_scale, design, by_node)
    g = rng.uniform(0.5, 20)
    prior, covariance = {
        "independent": (jc.IndependentPrior(scales[0]), lambda t: scales[0] ** 2 * np.eye(t.sum())),
        "by level": (jc.IndependentPrior(scales), lambda t: np.diag(by_node[t] ** 2)),
        "g": (
            jc.GPrior(g),
            lambda t: g * np.linalg.inv(reference.pinball(t).T @ reference.pinball(t)),
        ),
    }[name]
    with np.errstate(divide="ignore"):
        noise_variance = noise_scale**2 / (np.ones(len(y)) if weights is None else weights)
    return prior, reference.gaussian(y, noise_variance, design, covariance)


@jax.jit
def summaries(model, y, noise_scale, weights):
    posterior = model.posterior(y, noise_scale, weights=weights)
    return {
        "log_evidence": posterior.log_evidence,
        "inclusion": posterior.inclusion_probabilities,
        "mean": posterior.mean(),
        "sd": posterior.sd(),
        "mode": posterior.most_probable_tree(),
        "median": posterior.median_tree(),
    }


def case(trees_name, coefficients_name, seed=0, n=16, depth=4, weighted=False, basis=None):
    """A random model and data set, its trees, and its posterior by enumeration."""
    rng = np.random.default_rng([seed, *trees_name.encode(), *coefficients_name.encode()])
    noise_scale = rng.uniform(0.3, 1.5)
    y = rng.normal(size=n).cumsum() * 4 / n**0.5 + noise_scale * rng.normal(size=n)
    weights = rng.uniform(0, 3, n) * (rng.uniform(size=n) > 0.3) if weighted else None
    prior, weight = tree_prior(trees_name, rng.uniform(0.1, 0.9), n)
    trees = (reference.all_subsets if "spike" in trees_name else reference.all_trees)(depth)
    if basis is None:
        design, basis = reference.haar_matrix(n, depth), jc.Haar()
    else:
        design = np.asarray(basis.synthesize(np.eye(n))).T[:, : 2**depth]
        trees = trees[trees[:, : 2**basis.dense_levels].all(axis=1)]
    coefficients, given = coefficient_prior(coefficients_name, rng, y, noise_scale, weights, design)
    model = jc.DyadicCART(prior, coefficients, depth, basis)
    return (
        (model, y, noise_scale, weights),
        trees,
        reference.enumerate_posterior(trees, weight, given),
    )


def check(arguments, trees, expected, tolerance, names=("log_evidence", "inclusion", "mean", "sd")):
    found = jax.device_get(summaries(*arguments))
    size = trees.shape[1]
    assert not found["inclusion"][size:].any()
    found["inclusion"] = found["inclusion"][:size]
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)
    np.testing.assert_array_equal(found["mode"][:size], trees[expected["probability"].argmax()])
    np.testing.assert_array_equal(found["median"][:size], expected["inclusion"] >= 0.5)
    return found


PRIORS = ["gamma", "alpha", "uniform", "exponential", "flat", "spike"]
PAIRS = [
    (dense + trees, coefficients)
    for dense in ("", "dense ")
    for trees in PRIORS
    for coefficients in ("independent", "by level", "g", "laplace")
    if (trees, coefficients) != ("spike", "g")
]
# Tree priors and coefficient priors meet only through the gains, so the quick run has each once.
QUICK = [
    ("gamma", "independent"),
    ("alpha", "g"),
    ("uniform", "by level"),
    ("dense exponential", "laplace"),
    ("dense flat", "g"),
    ("dense spike", "independent"),
]


@pytest.mark.parametrize(
    ("trees", "coefficients"),
    [pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.slow) for pair in PAIRS],
)
def test_pair_matches_enumeration(trees, coefficients):
    for seed in range(2):
        problem = case(trees, coefficients, seed, depth=3 if "spike" in trees else 4)
        check(*problem, 1e-4)
        with jax.enable_x64():
            check(*problem, 1e-9)


@pytest.mark.parametrize(
    ("coefficients", "n", "depth", "weighted"),
    [
        ("g", 8, 3, True),
        ("independent", 13, 3, True),
        pytest.param("independent", 5, 3, False, marks=pytest.mark.slow),
        ("g", 2, 1, False),
    ],
)
def test_weights_missing_points_and_any_n(x64, coefficients, n, depth, weighted):
    check(*case("alpha", coefficients, n=n, depth=depth, weighted=weighted), 1e-9)


@pytest.mark.parametrize(
    "trees", ["gamma", *(pytest.param(name, marks=pytest.mark.slow) for name in PRIORS[1:5])]
)
def test_smooth_wavelets_match_enumeration(x64, trees):
    problem = case(trees, "by level", n=32, basis=jc.Daubechies(2))
    if trees != "uniform":
        check(*problem, 1e-9)
    else:  # its sd averages over 4,000 trees, which is 1% of error for Gaussian departures
        found = check(*problem, 1e-9, names=("log_evidence", "inclusion", "mean"))
        np.testing.assert_allclose(found["sd"], problem[2]["sd"], rtol=5 / math.sqrt(2 * 4000))


REFERENCE = {
    ("gamma", "independent"): (-13.088187, 0.721647, 0.474737, 1.410778, 0.741289),
    ("gamma", "g"): (-13.504150, 0.762989, 0.544598, 1.503269, 0.737066),
    ("rate", "independent"): (-13.428432, 0.513694, 0.272237, 1.119246, 0.693865),
    ("rate", "g"): (-13.899301, 0.557975, 0.331119, 1.206368, 0.718532),
}


@pytest.mark.parametrize(("trees", "coefficients"), REFERENCE)
def test_reference_values(trees, coefficients):
    model = jc.DyadicCART(
        jc.GaltonWatson(gamma=2) if trees == "gamma" else jc.ConditionallyUniform(rate=2),
        jc.GPrior(g=8) if coefficients == "g" else jc.IndependentPrior(),
    )
    post, expected = model.posterior(Y, noise_scale=0.5), REFERENCE[trees, coefficients]
    inclusion = np.asarray(post.inclusion_probabilities)
    found = post.log_evidence, inclusion[2], inclusion[5], post.mean()[3], post.sd()[3]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("trees", "coefficients"),
    [
        ("gamma", "g"),
        ("uniform", "independent"),
        pytest.param("flat", "by level", marks=pytest.mark.slow),
        pytest.param("spike", "laplace", marks=pytest.mark.slow),
    ],
)
def test_draws_match_the_exact_posterior(trees, coefficients):
    (model, y, noise_scale, _), masks, expected = case(trees, coefficients, n=8, depth=3)
    posterior, count = model.posterior(y, noise_scale), 40_000
    draws = posterior.sample_trees(jax.random.key(0), count)
    reference.assert_frequencies(draws, masks, expected["probability"])
    standard = (
        np.asarray(posterior.sample(jax.random.key(1), count)) - expected["mean"]
    ) / expected["sd"]
    for values in standard, standard**2 - 1:
        assert (abs(values.mean(axis=0)) < 4.5 * values.std(axis=0) / math.sqrt(count)).all()


@pytest.mark.parametrize("name", [*PRIORS, "dense alpha", "dense uniform"])
def test_prior_is_normalised_and_its_draws_follow_it(name):
    prior, weight = tree_prior(name, 0.6, 8)
    masks = reference.all_subsets(3)
    trees = masks if name == "spike" else reference.all_trees(3)
    expected = np.full(len(masks), -np.inf)
    expected[reference.index_of(trees, masks)] = reference.log_prior(weight, trees)
    np.testing.assert_allclose(jax.vmap(prior.log_prob)(masks), expected, atol=1e-5)
    draws = jax.vmap(lambda key: prior.sample(key, 3))(jax.random.split(jax.random.key(0), 20_000))
    reference.assert_frequencies(draws, masks, np.exp(expected))
