"""Time and peak memory of adapting a segmenter to ten times the frames, as ratios in one run.

Usage: python benchmarks/frame_scaling.py MODEL FRAMES [FEWEST]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import files_in, list_file


def cost(model: str, frames: list[Path]) -> tuple[float, int]:
    """CPU seconds and peak resident memory of the whole command, for one round."""
    with tempfile.TemporaryDirectory() as scratch:
        listed = list_file(frames, Path(scratch, "frames.txt"))
        words = ["adapt", model, listed, "--out", Path(scratch, "run"), "--epochs", "1"]
        process = subprocess.Popen([sys.executable, "-m", "fieldfit", *words], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("adapt failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def main(model: str, folder: str, fewest: str = "20") -> None:
    frames, count = files_in(Path(folder)), int(fewest)
    if len(frames) < 10 * count:
        raise SystemExit(f"{folder} needs {10 * count} frames")
    (seconds, memory), (more_seconds, more_memory) = (
        cost(model, frames[:n]) for n in (count, 10 * count)
    )
    slower, larger = more_seconds / seconds, more_memory / memory
    print(f"time: {seconds:.0f} s to {more_seconds:.0f} s, {slower:.1f} times (at most 11)")
    print(f"memory: {memory >> 10} to {more_memory >> 10} MiB, {larger:.2f} times (at most 1.5)")


if __name__ == "__main__":
    main(*sys.argv[1:])
