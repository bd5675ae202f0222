"""The public functions: signatures, docstrings and checks of options. They import torch late."""
