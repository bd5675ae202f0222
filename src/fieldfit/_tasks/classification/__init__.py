"""Classification, where a sample is an image."""
