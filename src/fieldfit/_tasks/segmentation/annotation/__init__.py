"""Masks that people draw: finding them, and the formats of their tools."""
