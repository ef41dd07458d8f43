"""Load, adapt and write configs, try them without training, and the presets."""
