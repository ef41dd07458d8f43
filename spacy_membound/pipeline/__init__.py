"""The bounded pipeline: initialize, update, evaluate, predict and save."""
