"""How y depends on f: a link and a variance for each kind of data."""
