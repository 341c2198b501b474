"""Shared benchmark code: timing, peak memory, subprocesses, R scripts, tables and options."""

import argparse
import importlib
import json
import multiprocessing
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def time_call[T](
    call: Callable[[], T], time_budget: float = 0.5, max_runs: int = 50
) -> tuple[float, T]:
    """Repeat ``call`` for ``time_budget`` seconds. Return its minimum time and its last result."""
    times: list[float] = []
    while sum(times) < time_budget and len(times) < max_runs:
        result = None  # Keeping the previous model alive would double the peak memory.
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_cpu_time[T](call: Callable[[], T]) -> tuple[float, T]:
    """Return the CPU seconds of one call, which other processes barely affect, and its result."""
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def read_memory_mb(field: str) -> float:
    """Return a field of ``/proc/self/status``, such as VmRSS, in MB. Requires Linux."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024e-6


class PeakMemoryTracker:
    """Tracks this process's peak resident memory from the moment of construction."""

    def __init__(self) -> None:
        # Writing 5 resets the kernel's high-water mark, VmHWM.
        Path("/proc/self/clear_refs").write_text("5")
        self._initial_mb = read_memory_mb("VmRSS")

    def get_increase_mb(self) -> float:
        return read_memory_mb("VmHWM") - self._initial_mb


def run_in_subprocess[T](call: Callable[..., T], *args: Any) -> T | None:
    """Run ``call`` in a new process, isolated from other libraries' threads and memory.

    If it raises, print the error and return None.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pandas", "sklearn.datasets", "sklearn.ensemble"])
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(call, *args).result()
        except Exception as error:
            print(f"<!-- {call.__name__} failed: {str(error).strip()[:200]} -->", flush=True)
            return None


def import_weald(directory: Path | None) -> Any:
    """Import the build of weald in ``directory``, or the installed one if it is None.

    This replaces the package for the whole process, so call it within `run_in_subprocess`.
    """
    if directory is not None:
        if not (directory / "weald").is_dir():
            raise FileNotFoundError(f"{directory} does not contain a weald package")
        for name in [name for name in sys.modules if name.partition(".")[0] == "weald"]:
            del sys.modules[name]
        sys.path.insert(0, str(directory))
    return importlib.import_module("weald")


def has_r_package(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def run_r_script(script: str, arrays: dict[str, Any], **variables: Any) -> dict[str, np.ndarray]:
    """Run an R script from this directory, and return the arrays that it writes, by name.

    ``arrays`` become R matrices and ``variables`` become R scalars; see ``harness.R``.
    """
    script_directory = Path(__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        for name, array in arrays.items():
            matrix = np.asarray(array, float).reshape(len(array), -1)
            np.concatenate([matrix.shape, matrix.ravel("F")]).tofile(Path(directory, f"{name}.in"))
        code = "".join(f"{name} <- {json.dumps(value)};" for name, value in variables.items())
        for file in "harness.R", script:
            code += f"source({json.dumps(str(script_directory / file))});"
        process = subprocess.run(["Rscript", "-e", code], cwd=directory, capture_output=True)
        if process.returncode:
            raise RuntimeError(process.stderr.decode())
        return {file.stem: np.fromfile(file) for file in Path(directory).glob("*.out")}


def compute_geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "–"
    return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"


def print_row(*cells: Any) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(_format_cell, cells)) + " |", flush=True)


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    return f"{name}, {multiprocessing.cpu_count()} cores"


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="directory of NAME.parquet files")


def add_baseline_option(parser: argparse.ArgumentParser) -> None:
    description = "directory that contains another build of the weald package, to time as well"
    parser.add_argument("--baseline", type=Path, help=description)


def run_parts(
    parser: argparse.ArgumentParser, **parts: Callable[[argparse.Namespace], None]
) -> None:
    """Add the ``--parts`` option, parse the command line, and run the selected ``parts``."""
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print(describe_machine())
    for name in args.parts:
        parts[name](args)
