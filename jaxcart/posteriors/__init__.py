"""Distributions of f: what all of them offer, and the exact ones that models share."""
