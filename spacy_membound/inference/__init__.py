"""Use a trained pipeline: classify, apply, evaluate, explain and export."""
