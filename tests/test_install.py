"""The package as a user installs it: outside the checkout, from a wheel."""

import subprocess
import sys
import zipfile
from pathlib import Path

import fieldfit
import fieldfit.parts

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    files = [file for file in (ROOT / "src").rglob("*.*") if file.suffix != ".pyc"]
    assert {file.relative_to(ROOT / "src").as_posix() for file in files} <= packed
    assert "fieldfit/py.typed" in packed


def test_every_public_name_loads():
    subprocess.run([sys.executable, "-c", "import fieldfit; fieldfit.parts.Term"], check=True)
    for package in (fieldfit, fieldfit.parts):
        assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
