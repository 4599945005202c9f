"""Calibration, thresholds and verification decisions."""
