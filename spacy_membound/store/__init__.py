"""Tokens on disk, and their cache."""
