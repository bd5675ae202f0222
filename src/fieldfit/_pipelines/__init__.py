"""The work of each command, from top to bottom."""
