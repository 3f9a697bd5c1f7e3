"""What is learnt about the noise: its scale, its tails and its dependence."""
