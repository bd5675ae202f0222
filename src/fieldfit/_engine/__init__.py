"""The one loop, with its batches, optimisers and checkpoints."""
