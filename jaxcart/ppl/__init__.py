"""Trees as terms in NumPyro models."""
