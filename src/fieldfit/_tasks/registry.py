"""From a model to the task that it serves."""

from fieldfit._core.options import InferenceOptions
from fieldfit._engine.devices import choose_device
from fieldfit._models.model import Model, move_to
from fieldfit._models.splitting import Split
from fieldfit._tasks.base import BaseTask
from fieldfit._tasks.classification.task import Classification
from fieldfit._tasks.segmentation.task import Segmentation

TASKS: dict[str, type[BaseTask]] = {task.name: task for task in (Classification, Segmentation)}


def place_model(model: Model, options: InferenceOptions, split: Split = Split.INPUT) -> BaseTask:
    """Move the model to its device, and give its task."""
    move_to(model, choose_device(str(options.device)))
    task = TASKS[model.task].for_model(model, options)
    if split is not Split.INPUT:
        task.check_supports("--freeze-backbone")
    return task
