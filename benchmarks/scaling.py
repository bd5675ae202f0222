"""Time and peak memory at ten times the size, as ratios in one run.

Usage: python benchmarks/scaling.py MODEL IMAGES FEWEST [FLAGS OF ADAPT]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process has to stand in between.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    mebibytes: int


def command_cost(*words: object) -> Cost:
    """Of one whole command, start-up and report included."""
    started = time.perf_counter()
    command = [sys.executable, "-c", METER, sys.executable, "-m", "fieldfit", *map(str, words)]
    seconds, kibibytes = subprocess.check_output(command).split()
    return Cost(float(seconds), time.perf_counter() - started, int(kibibytes) >> 10)


def scale_images(model: Path | str, folder: Path | str, fewest: int | str, *flags: str) -> None:
    files, count = sorted(Path(folder).rglob("*.*")), int(fewest)
    if len(files) < 10 * count:
        raise SystemExit(f"{folder} needs {10 * count} images")

    def cost(chosen: list[Path]) -> Cost:
        with tempfile.TemporaryDirectory() as scratch:
            listed = Path(scratch, "images.txt")
            listed.write_text("".join(f"{file.absolute()}\n" for file in chosen))
            return command_cost(
                "adapt", model, listed, "--out", Path(scratch, "run"), "--no-cache", *flags
            )

    few, many = cost(files[: 10 * count : 10]), cost(files[: 10 * count])
    _print_times(f"{count:,} to {10 * count:,} images", few.cpu_seconds, many.cpu_seconds)
    each = 1024 * (many.mebibytes - few.mebibytes) / (9 * count)
    print(
        f"  memory: {few.mebibytes} to {many.mebibytes} MiB, "
        f"{many.mebibytes / few.mebibytes:.2f} times, {each:.1f} KiB for each further image"
    )


def _print_times(what: str, few: float, many: float) -> None:
    print(f"{what}: {few:.1f} s to {many:.1f} s, {many / few:.1f} times", flush=True)


if __name__ == "__main__":
    scale_images(*sys.argv[1:])
