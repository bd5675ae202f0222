"""The shape of the source: no circle of imports, and few questions about the task."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

SOURCE = Path(__file__).parents[1] / "src/fieldfit"
# A task's name or class, its kinds of data, or a column that only its tables have.
OF_A_TASK = re.compile(
    r"SEGMENTATION|CLASSIFICATION|Segmentation|Classification|'(segmentation|classification)'"
    r"|\.task(\.name)?(?![\w.])|task_of\(|Frame(Stream|Domain)|ImageDomain|LabelledFrames|MaskCache"
    r"|'(changed|miou|frames|pixel)'"
)


def test_imports_point_down_and_make_no_circle_even_for_types():
    graph = grimp.build_graph("fieldfit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100  # a circle raises
    settings = tomllib.loads((SOURCE.parents[1] / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    assert not graph.find_illegal_dependencies_for_layers(layers, {"fieldfit"})


def task_comparisons(code):
    for node in ast.walk(ast.parse(code)):
        asks_type = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if (isinstance(node, ast.Compare) or asks_type) and OF_A_TASK.search(ast.unparse(node)):
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "code",
    [
        "model.task == other",
        "isinstance(x, Segmentation)",
        "'changed' in table",
        "x != SEGMENTATION",
    ],
)
def test_a_comparison_of_the_task_is_noticed(code):
    assert list(task_comparisons(code)) == [code]


def test_the_task_is_compared_at_most_five_times_outside_its_folder():
    files = [file for file in SOURCE.rglob("*.py") if "_tasks" not in file.parts]
    found = [
        f"{file.name}: {each}" for file in files for each in task_comparisons(file.read_text())
    ]
    assert len(found) <= 5, "\n".join(found)


def test_nothing_asks_what_class_a_labeller_is():
    calls = (
        node for file in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    )
    checks = [ast.unparse(node) for node in calls if isinstance(node, ast.Call)]
    checks = [each for each in checks if each.startswith("isinstance(")]
    assert len(checks) > 20
    assert not [each for each in checks if re.search("labeller|Lesson", each, re.IGNORECASE)]


def test_no_folder_is_crowded():
    folders = {file.parent for file in SOURCE.rglob("*.py")}
    assert max(len(list(folder.glob("*.py"))) for folder in folders) <= 15
