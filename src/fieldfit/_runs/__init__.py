"""A run of `adapt`: its record, and its folder."""
