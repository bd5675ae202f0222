"""Fine-tune a whole timm ResNet-18 in a plain loop, to stand for a model that a user brings.

Usage: python benchmarks/plain_finetune.py CLASS_FOLDERS OUT
"""

import sys
from pathlib import Path

from fieldfit._bench.plain import fine_tune
from fieldfit._tasks.classification.labels import list_labelled

if __name__ == "__main__":
    images, out = sys.argv[1:]
    fine_tune(list_labelled(images, None), Path(out))
