"""Exact tree posteriors pooled over shifted grids, and the rival priors that join them."""
