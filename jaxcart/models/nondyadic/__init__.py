"""Step functions with unknown breaks, and their jumps."""
