"""Write MNIST and USPS as folders of PNGs: OUT/{mnist,usps}/{train,test}/DIGIT/.

Usage: python benchmarks/digit_folders.py TORCHVISION_ROOT OUT
"""

import sys
from pathlib import Path

from torchvision.datasets import MNIST, USPS


def main(root: str, out: str) -> None:
    for name, dataset in (("mnist", MNIST), ("usps", USPS)):
        for split in ("train", "test"):
            for index, (image, digit) in enumerate(dataset(root, train=split == "train")):
                folder = Path(out, name, split, str(digit))
                folder.mkdir(parents=True, exist_ok=True)
                image.save(folder / f"{index:05}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
