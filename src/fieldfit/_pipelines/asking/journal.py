"""The answers so far, on disk, from which the same command goes on."""

from collections.abc import Sequence
from pathlib import Path

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.files import read_versioned, write_json
from fieldfit._data.cache import ImageCache
from fieldfit._pipelines.asking.interview import Question

FORMAT_VERSION = 1


class Journal:
    """Images are known by their pixels. The whole file is replaced, so it is never half written."""

    def __init__(self, file: Path, cache: ImageCache) -> None:
        self._file, self._digests, self._names = file, cache.short_digests(), cache.shown_names
        self._questions: dict[int, Question] = {}

    def read(self) -> Sequence[Question]:
        if not self._file.exists():
            return []
        indices = {digest: index for index, digest in reversed(list(enumerate(self._digests)))}
        with refusing(f"{self._file} is damaged", "Restore it from a copy, or move it away."):
            for row in read_versioned(self._file, FORMAT_VERSION)["answers"]:
                if (index := indices.get(row["image"])) is None:
                    raise InputError(
                        f"{self._file.parent} holds unfinished answers about {row['path']}, which "
                        "is not among these images. Repeat the first command, or choose another "
                        "--out."
                    )
                self._questions[index] = Question(index, bool(row["measures"]), row["label"])
        return [Question(q.index, q.measures, q.label) for q in self._questions.values()]

    def record(self, question: Question) -> None:
        questions = self._questions | {question.index: question}
        rows = [
            {
                "path": self._names[i],
                "image": self._digests[i],
                "measures": q.measures,
                "label": q.label,
            }
            for i, q in questions.items()
        ]
        write_json(self._file, {"format_version": FORMAT_VERSION, "answers": rows})
        self._questions = questions
