"""Cross-validation, and workers on Ray."""
