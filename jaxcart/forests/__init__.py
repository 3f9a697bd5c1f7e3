"""A sum of soft trees and main effects, and its sampler. They see only Gaussian data."""
