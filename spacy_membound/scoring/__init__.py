"""Streaming metrics, calibration and thresholds."""
