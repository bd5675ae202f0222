"""Files of weights: reading them without running code, fitting them, and writing them."""
