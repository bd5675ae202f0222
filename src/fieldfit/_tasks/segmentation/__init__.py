"""Semantic segmentation, where a sample is a pixel."""
