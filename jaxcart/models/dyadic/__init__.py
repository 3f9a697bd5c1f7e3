"""The paper's model on one dyadic grid, exact or sampled."""
