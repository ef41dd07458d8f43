"""Training and predicting on Ray."""
