"""Coverage studies: simulate, fit and score many replicates."""
