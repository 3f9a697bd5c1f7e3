"""Tree layouts, tree priors and the passes that sum trees out. Nothing here sees data."""
