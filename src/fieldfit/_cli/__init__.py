"""Arguments, progress and messages. No logic."""
