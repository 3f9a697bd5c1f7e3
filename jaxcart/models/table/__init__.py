"""One tree in many covariates."""
