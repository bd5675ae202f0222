"""A method that makes its own pseudo-labels, with the user's labels of a few target images."""

from dataclasses import replace

from fieldfit._core.contracts import Recipe
from fieldfit._methods.terms import cross_entropy_term

VIEW, IMAGES_IN_A_BATCH = "labelled", 16


def with_labels(recipe: Recipe) -> Recipe:
    """They are one more term, unless the method reads them already."""
    if VIEW in recipe.views:
        return recipe
    return replace(recipe, terms=[*recipe.terms, cross_entropy_term(1.0, VIEW)])
