"""Priors on the wavelet coefficients of a tree, and the posterior of f given the tree."""
