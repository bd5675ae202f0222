"""Networks, and the loading, saving and export of models."""
