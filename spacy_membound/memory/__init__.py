"""Measure memory, find its limits, and give it back."""
