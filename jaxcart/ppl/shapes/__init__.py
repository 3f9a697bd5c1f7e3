"""Priors on where a term in one covariate cuts, each with its exact posterior."""
