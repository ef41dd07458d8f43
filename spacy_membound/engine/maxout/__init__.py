"""spaCy's maxout encoder, a tile at a time."""
