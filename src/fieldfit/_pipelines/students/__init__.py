"""The network that `auto` returns for a classifier: choosing it, teaching it, and what next."""
