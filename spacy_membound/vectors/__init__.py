"""Static vectors on disk."""
