"""Times deepmount beside Deep Agents' FilesystemBackend, on 5,000 files of Go's own source."""

import itertools
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import BackendProtocol

import deepmount

FILES = 5000
ROUNDS = 5
SPEEDUP = 2
READ_MARGIN_MS = 0.3

# Each call, and how often it is repeated in a round.
WORK: dict[str, tuple[Callable[[BackendProtocol], Any], int]] = {
    "ls, large directory": (lambda backend: backend.ls("/runtime"), 10),
    "ls, small directory": (lambda backend: backend.ls("/bufio"), 200),
    "glob `*_test.go`": (lambda backend: backend.glob("*_test.go"), 1),
    "grep, few hits": (lambda backend: backend.grep("ErrShortWrite"), 2),
    "grep, many hits": (lambda backend: backend.grep("sync.Mutex"), 2),
    "read, 100 lines": (lambda backend: backend.read("/bufio/scan.go", 0, 100), 200),
}


def copy_sources(target: Path) -> None:
    source = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip(), "src")
    # The commands come last, so that the files that WORK names are among the first.
    found = sorted(
        source.rglob("*.go"), key=lambda file: (file.is_relative_to(source / "cmd"), file)
    )
    visible = (
        file for file in found if file.is_file() and "/." not in str(file.relative_to(source))
    )
    for file in itertools.islice(visible, FILES):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def size(result: Any) -> int:
    """Returns how much a call found, so that the backends can be held to the same work."""
    if result.error or getattr(result, "truncated", False):
        raise RuntimeError(result.error or "a result was truncated")
    records = getattr(result, "entries", None) or getattr(result, "matches", None)
    return len(records or result.file_data["content"])


def measure(backends: dict[str, BackendProtocol], name: str) -> dict[str, float]:
    call, repeats = WORK[name]
    sizes = {label: size(call(backend)) for label, backend in backends.items()}
    if len(set(sizes.values())) > 1:
        raise RuntimeError(f"{name}: the results differ in size: {sizes}")
    samples: dict[str, list[float]] = {label: [] for label in backends}
    for _ in range(ROUNDS):
        for label, backend in backends.items():
            for _ in range(repeats):
                start = time.perf_counter()
                call(backend)
                samples[label].append((time.perf_counter() - start) * 1000)
    return {label: statistics.median(times) for label, times in samples.items()}


def row(name: str, times: dict[str, float]) -> str:
    base, *ours = times.values()
    if name.startswith("read"):
        cells = [f"{ms:.2f} ({ms - base:+.2f})" for ms in ours]
        target, met = f"+{READ_MARGIN_MS} ms", max(ours) - base <= READ_MARGIN_MS
    else:
        cells = [f"{ms:.2f} ({base / ms:.1f}x)" for ms in ours]
        target, met = f"{SPEEDUP}x", base / max(ours) >= SPEEDUP
    return f"| {name} | {base:.2f} | {' | '.join(cells)} | {target}: {'met' if met else 'missed'} |"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        plain = Path(scratch, "plain")
        copy_sources(plain)
        backends: dict[str, BackendProtocol] = {
            "FilesystemBackend": FilesystemBackend(plain, virtual_mode=True)
        }
        for spec in ("memory", f"bolt:{scratch}/files.db", f"disk:{plain}"):
            kind = spec.partition(":")[0]
            backend = backends[kind] = stack.enter_context(
                deepmount.mount(
                    Path(scratch, kind), routes={"/": spec}, state=Path(scratch, f"{kind}.state")
                )
            )
            if kind != "disk":
                subprocess.run(["cp", "-r", f"{plain}/.", backend.path], check=True)

        search = "ripgrep" if shutil.which("rg") else "Python"
        print(
            f"Python client, {FILES:,} files, median ms. FilesystemBackend greps with {search}.\n"
        )
        print(f"| call | {' | '.join(backends)} | target |\n|{'---|' * (len(backends) + 2)}")
        for name in WORK:
            print(row(name, measure(backends, name)), flush=True)


if __name__ == "__main__":
    main()
