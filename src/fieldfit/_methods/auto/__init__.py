"""The default method, which adapts only as far as the evidence in the images supports."""
