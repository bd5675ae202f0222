"""`check`: the change in accuracy, from true labels of a random sample. It needs no torch."""
