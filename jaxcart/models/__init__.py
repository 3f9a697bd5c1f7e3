"""Each model joins a tree prior, a way to cut cells and a prior on what the leaves hold."""
