"""`auto` for segmenters."""
