"""Load, adapt and write configs, and the presets."""
