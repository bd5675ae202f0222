"""Passing images through a frozen backbone or a guide, and caching the features."""
