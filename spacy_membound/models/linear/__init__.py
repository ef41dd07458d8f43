"""The linear model: n-gram features, their weights and their update rule."""
