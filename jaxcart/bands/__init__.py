"""Confidence sets and functionals, each written once against what a posterior offers."""
