"""The bounded pipeline: initialize, update, predict, evaluate, save and load."""
