"""Plots and pages, made from plain arrays and values."""
