"""Adapting a segmenter."""
