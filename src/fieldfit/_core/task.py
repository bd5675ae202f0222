"""The two tasks by name. `contracts.Task` is what the loop knows of one."""

CLASSIFICATION = "classification"
SEGMENTATION = "segmentation"
IGNORED = 255  # in masks, which therefore hold at most 255 classes
