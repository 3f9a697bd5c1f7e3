"""Markov moves on trees as pure steps, and the samplers built from them."""
