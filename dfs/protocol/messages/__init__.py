"""Everything that the parts of a cluster say to each other."""
