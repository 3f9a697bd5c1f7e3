"""Bayesian CART on JAX and NumPyro: exact tree posteriors and bands that cover.

Each name loads on first use, so that a plain ``fit`` does not wait for NumPyro or matplotlib.
"""

lazy from jaxcart import families, signals
lazy from jaxcart.bands.band import Band
lazy from jaxcart.bases.daubechies import Daubechies
lazy from jaxcart.bases.haar import Haar
lazy from jaxcart.bases.pinball import g_prior_covariance, log_marginal_likelihood, pinball_matrix
lazy from jaxcart.bases.unbalanced import UnbalancedHaar
lazy from jaxcart.coefficients.covariance import CovariancePrior
lazy from jaxcart.coefficients.heights import GPrior
lazy from jaxcart.coefficients.independent import IndependentPrior
lazy from jaxcart.coefficients.laplace import LaplacePrior
lazy from jaxcart.data.grid import interpolate
lazy from jaxcart.designs.partition import Partition
lazy from jaxcart.estimators import CARTClassifier, CARTRegressor  # noqa: F401
lazy from jaxcart.families import Family
lazy from jaxcart.fitting.fit import fit, fit_grid
lazy from jaxcart.fitting.fitted import Fit
lazy from jaxcart.leaves.leaf import Leaf, LeafPosterior
lazy from jaxcart.likelihoods.likelihood import Likelihood
lazy from jaxcart.models.curve import CurveCART
lazy from jaxcart.models.dyadic.cart import DyadicCART
lazy from jaxcart.models.dyadic.mcmc import DyadicMCMC
lazy from jaxcart.models.nondyadic.cart import NonDyadicCART
lazy from jaxcart.models.own_leaf import PooledCART
lazy from jaxcart.models.surface import SurfaceCART
lazy from jaxcart.models.table.cart import TableCART
lazy from jaxcart.models.table.forest import Forest
lazy from jaxcart.models.tensor import AxisCART, TensorCART
lazy from jaxcart.posteriors.posterior import Posterior
lazy from jaxcart.ppl.conditional import TreeConditional
lazy from jaxcart.ppl.empirical_bayes import maximize_evidence
lazy from jaxcart.ppl.gibbs import TreeGibbs
lazy from jaxcart.ppl.polynomial_tree import PolynomialTree
lazy from jaxcart.ppl.regression import TreeRegression
lazy from jaxcart.ppl.sample_tree import sample_tree
lazy from jaxcart.study.coverage import coverage_study
lazy from jaxcart.study.folder import load_study
lazy from jaxcart.study.laws import Autoregressive
lazy from jaxcart.study.peer import Peer
lazy from jaxcart.study.result import Study
lazy from jaxcart.trees.balance import WeakBalance
lazy from jaxcart.trees.priors import Exponential, GaltonWatson, SemiDense
lazy from jaxcart.trees.rival_priors import Flat, SpikeAndSlab
lazy from jaxcart.trees.sized import ConditionallyUniform

# The estimators need scikit-learn, which is optional, so ``import *`` leaves them out.
__all__ = [
    "Autoregressive",
    "AxisCART",
    "Band",
    "ConditionallyUniform",
    "CovariancePrior",
    "CurveCART",
    "Daubechies",
    "DyadicCART",
    "DyadicMCMC",
    "Exponential",
    "Family",
    "Fit",
    "Flat",
    "Forest",
    "GPrior",
    "GaltonWatson",
    "Haar",
    "IndependentPrior",
    "LaplacePrior",
    "Leaf",
    "LeafPosterior",
    "Likelihood",
    "NonDyadicCART",
    "Partition",
    "Peer",
    "PolynomialTree",
    "PooledCART",
    "Posterior",
    "SemiDense",
    "SpikeAndSlab",
    "Study",
    "SurfaceCART",
    "TableCART",
    "TensorCART",
    "TreeConditional",
    "TreeGibbs",
    "TreeRegression",
    "UnbalancedHaar",
    "WeakBalance",
    "coverage_study",
    "families",
    "fit",
    "fit_grid",
    "g_prior_covariance",
    "interpolate",
    "load_study",
    "log_marginal_likelihood",
    "maximize_evidence",
    "pinball_matrix",
    "sample_tree",
    "signals",
]
