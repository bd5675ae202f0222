"""How long a person waits: for the first question, and from an answer to the next image."""

import argparse
import time
from pathlib import Path
from statistics import median

import torch

import fieldfit
from fieldfit._core.progress import tracker
from fieldfit._pipelines.asking.interview import Interview
from fieldfit._teacher.evidence import Annotations, Embedded, Evidence
from fieldfit._teacher.graph import find_originals
from fieldfit._teacher.posterior import fit_teacher
from fieldfit._teacher.selection import images_to_label

CLASSES, OWN_WIDTH, GUIDE_WIDTH = 10, 512, 384


def next_question(count: int, labels: int) -> None:
    """On generated clusters."""
    torch.manual_seed(0)
    truth = torch.randint(CLASSES, (count,))
    centres = (
        torch.randn(CLASSES, GUIDE_WIDTH),
        torch.randn(CLASSES, OWN_WIDTH),
        9 * torch.eye(CLASSES),
    )
    guide, own, logits = (x[truth] + 5 * torch.randn(count, x.shape[1]) for x in centres)
    images = Embedded(said := logits.softmax(1), said, own, guide)
    teacher = fit_teacher(images, find_originals(guide, said), Evidence())
    interview, waits = Interview(teacher, list(map(str, range(CLASSES))), labels + 1, False), []
    for _ in range(labels):
        place, started = interview.upcoming(), time.process_time()
        interview.answer(place, str(int(truth[interview.questions[place].index])))
        interview.status()
        waits.append(time.process_time() - started)
    asked, started = torch.tensor([*interview.labels(measures=False)]), time.process_time()
    evidence = Evidence(Annotations(asked, truth[asked]))
    images_to_label(fit_teacher(images, find_originals(guide, said), evidence), count=1)
    wait, refit = median(waits[-10:]), time.process_time() - started
    print(f"next question: {1000 * wait:.0f} ms, 1/{refit / wait:.0f} of refitting ({refit:.1f} s)")


class Asked(Exception):
    pass


def first_question(model: Path, images: Path) -> None:
    """The passes are all that shows a progress bar. Python's start and its imports count too."""
    passes = []

    def timed(items: object, title: str, total: int) -> object:
        started = time.process_time()
        yield from items
        passes.append(time.process_time() - started)

    def ask(path: str) -> None:
        raise Asked(time.process_time())

    tracker.set(timed)
    try:
        fieldfit.adapt(model, images, ask=ask, cache=False)
    except Asked as stop:
        (whole,) = stop.args
        print(f"first question: {whole:.0f} s, {whole / sum(passes):.2f} times the passes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--labels", type=int, default=200)
    options = parser.parse_args()
    first_question(options.model, options.images)
    next_question(options.count, options.labels)
