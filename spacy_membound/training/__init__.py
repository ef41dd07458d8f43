"""The training loop, its checkpoints, its log and its report."""
