"""Token arrays in, scores and gradients out, one tile at a time."""
