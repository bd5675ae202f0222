"""One queue of questions, in which random images for measuring are mixed with those that teach."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fieldfit._core.errors import InputError
from fieldfit._tables.cells import fold
from fieldfit._tables.labels import NO_CLASS, Names, means_no_class, no_class_word
from fieldfit._teacher.posterior import Teacher
from fieldfit._teacher.selection import (
    Selector,
    askable_images,
    groups_of_outliers,
    typical_outliers,
)

LEARNING_CURVE = 0.3  # errors fall with this power of the number of examples
_ONE_MEASURES_IN = 4
_FURTHER_LABELS, _WORTHWHILE, _FEWEST_TO_STOP = 25, 0.01, 20
_OUTLIERS_FROM = 0.6  # of the budget, by when most groups have been met anyway
_LONGEST_NAME = 100


@dataclass
class Question:
    """`label` is a class's name, the word for no class, empty for a skip, or None while open."""

    index: int
    measures: bool
    label: str | None = None


class Interview:
    """Unless it `measures`, every answer teaches. `record` stores an answer before it counts."""

    def __init__(
        self, teacher: Teacher, classes: Sequence[str], budget: int, measures: bool
    ) -> None:
        self.own_classes, self.budget, self.questions = tuple(classes), budget, list[Question]()
        self.none = no_class_word(classes)
        self.record: Callable[[Question], None] = lambda question: None
        pool = askable_images(teacher)
        # By frames and not by scenes, so that they stand for what the site mostly shows.
        most = min(budget, len(pool) // _ONE_MEASURES_IN) * measures
        fresh, originals = set(pool.tolist()), teacher.originals.tolist()
        self._random = list(dict.fromkeys(index for index in originals if index in fresh))[:most]
        self._teacher, self._selector = teacher, Selector(teacher, self._random)
        self._groups = groups_of_outliers(teacher, teacher.unknown.score)

    @property
    def classes(self) -> list[str]:
        """The model's, and then the new ones that a label names to teach."""
        named = (q.label for q in self.questions if q.label and not q.measures)
        return list(dict.fromkeys([*self.own_classes, *(n for n in named if n != self.none)]))

    def restore(self, questions: Sequence[Question]) -> None:
        self.questions = list(questions)
        for question in questions:
            self._selector.take(question.index)
        self._update()

    def upcoming(self) -> int | None:
        """The place of the first open question, or None if there are no more."""
        for place, question in enumerate(self.questions):
            if question.label is None:
                return place
        if len(self.questions) >= self.budget or (chosen := self._choose()) is None:
            return None
        self.questions.append(chosen)
        return len(self.questions) - 1

    def _choose(self) -> Question | None:
        asked = [question.index for question in self.questions]
        random = next((index for index in self._random if index not in asked), None)
        due = len(asked) % _ONE_MEASURES_IN == _ONE_MEASURES_IN - 1 or not self.pays
        index = None if due and random is not None else self._to_teach(asked)
        if index is None:
            return None if random is None else Question(random, measures=True)
        self._selector.take(index)
        return Question(index, measures=False)

    def _to_teach(self, asked: Sequence[int]) -> int | None:
        if len(asked) >= _OUTLIERS_FROM * self.budget:
            for index in typical_outliers(self._teacher, self._groups, asked):
                if index in self._selector:
                    return index
        return self._selector.best()

    def answer(self, place: int, label: str | None) -> None:
        """A second answer replaces the first. None opens the question again."""
        question, name = self.questions[place], label and self.known_name(label)
        self.record(Question(question.index, question.measures, name))
        question.label = name
        self._update()

    def known_name(self, label: str) -> str:
        """As the model or an earlier answer spells it. Any other name is a new class."""
        names = list(
            dict.fromkeys([*self.own_classes, *filter(None, (q.label for q in self.questions))])
        )
        if len(found := Names(names, fold).find(label)) == 1:
            return names[found[0]]
        if means_no_class(label):
            return self.none
        if found or not fold(label) or len(label) > _LONGEST_NAME:
            raise InputError(f"'{label[:_LONGEST_NAME]}' cannot name a class. Choose another name.")
        return label.strip()

    def labels(self, measures: bool) -> dict[int, int]:
        """By image. A class that only measuring images have is none to the model."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        answered = (q for q in self.questions if q.label and q.measures == measures)
        return {q.index: numbers.get(q.label or "", NO_CLASS) for q in answered}

    def _update(self) -> None:
        self._selector.update({i: k for i, k in self.labels(False).items() if k != NO_CLASS})

    @property
    def pays(self) -> bool:
        """Whether some more labels would probably gain a point."""
        accuracy, count = self._selector.accuracy, len(self.labels(False))
        if accuracy is None or count < _FEWEST_TO_STOP:
            return True
        mended = 1 - (count / (count + _FURTHER_LABELS)) ** LEARNING_CURVE
        return (1 - accuracy) * mended >= _WORTHWHILE

    def status(self) -> dict[str, Any]:
        """For the page. It does not say which questions measure."""
        place = self.upcoming()
        return {
            "answers": [question.label for question in self.questions],
            "next": place,
            "total": len(self.questions)
            if place is None
            else max(self.budget, len(self.questions)),
            "accuracy": self._selector.accuracy,
            "pays": self.pays,
        }
