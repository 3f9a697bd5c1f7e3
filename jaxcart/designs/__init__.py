"""Where the points are: on a line, on a lattice or in a table."""
