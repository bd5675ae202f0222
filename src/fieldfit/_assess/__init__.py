"""Judging a model: the verdict, the guard and the calibration, and metrics on true labels."""
