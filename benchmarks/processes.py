"""Timing whole processes. A child's peak memory starts at its parent's, so callers import nothing large."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

RSDEHAZE = [sys.executable, "-m", "rsdehaze"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    printed: str


def measure(command: list, rounds: int = 1) -> Cost:
    """Medians, and the highest peak. Each round runs in a new, empty folder. RuntimeError if the command fails."""
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen(list(map(str, command)), cwd=folder, **output) as process:
                printed = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status:
            raise RuntimeError(printed.strip().rpartition("\n")[2] or "killed")
        peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        runs.append((seconds, usage.ru_utime + usage.ru_stime, peak))
    wall, cpu, memory = zip(*runs, strict=True)
    return Cost(statistics.median(wall), statistics.median(cpu), max(memory), printed)


def python(program: str) -> list:
    return [sys.executable, "-c", program]
