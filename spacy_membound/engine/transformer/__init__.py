"""A spacy-transformers model, run a few spans at a time. Importing a module imports PyTorch."""
