"""The teacher: class probabilities for any image, from its features and all that a run was told.

It works on plain arrays, and knows no image, network or file. docs/reference/auto.md explains it.
"""
