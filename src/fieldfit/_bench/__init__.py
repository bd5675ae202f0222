"""`fieldfit bench`: the only place where target labels and adaptation meet."""
