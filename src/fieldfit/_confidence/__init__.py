"""Read-outs, uncertainty and metrics."""
