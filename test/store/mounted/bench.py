"""Compares a postgres route with the stock StoreBackend on the same rows, from Python.

Arguments: a scratch directory, and the URLs of two empty databases on this machine.
"""

import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from deepagents.backends import StoreBackend
from langgraph.store.postgres import PostgresStore

import deepmount

ROUNDS = 3
PATIENCE = 20  # a stock call on the large store is given up after so many times our time
IDLE = 3.0

FILL = """
INSERT INTO store (prefix, key, value, updated_at)
SELECT 'bench',
    concat('/p', i / 10000, '/d', i / 100, '/f', i,
        CASE mod(i, 100) WHEN 0 THEN '.py' ELSE '.md' END),
    jsonb_build_object(
        'content', concat(repeat(md5(i::text) || chr(10), 30),
            CASE mod(i, 1000) WHEN 0 THEN 'needle' END),
        'encoding', 'utf-8',
        'created_at', '2025-01-01T00:00:00+00:00',
        'modified_at', '2025-01-01T00:00:00+00:00'),
    now() - i * interval '1 ms'
FROM generate_series(0, %s - 1) i
"""

# Each round lists a directory that no round has listed before.
CALLS: dict[str, Callable[[Any, int], Any]] = {
    "ls of 100 files": lambda backend, n: backend.ls(f"/p0/d{n}").entries,
    "glob, 1% match": lambda backend, _: backend.glob("**/*.py", "/").matches,
    "grep, 0.1% match": lambda backend, _: backend.grep("needle", "/").matches,
}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def stock_call(url: str, call: Callable[[Any], Any], limit: float) -> tuple[float, Any]:
    """Time a stock call. The result is None if it outlasts a limit other than zero."""

    def give_up(*_: object) -> None:
        raise KeyboardInterrupt  # psycopg then cancels its query

    signal.signal(signal.SIGALRM, give_up)
    with PostgresStore.from_conn_string(url) as store:
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            return timed(lambda: call(StoreBackend(store=store, namespace=lambda _: ("bench",))))
        except KeyboardInterrupt:
            return limit, None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def compare(url: str, ours: deepmount.Backend, files: int) -> list[str]:
    """Return a table row for each call. The stock one takes seconds, and so runs once."""
    rows = []
    for name, call in CALLS.items():
        our_times, found = zip(*(timed(partial(call, ours, n)) for n in range(ROUNDS)), strict=True)
        mine = statistics.median(our_times)
        limit = max(1.0, PATIENCE * mine) if files > 10_000 else 0
        theirs, expected = stock_call(url, lambda stock, call=call: call(stock, 0), limit)
        finished = expected is not None
        if not all(found) or (
            finished and {f["path"] for f in found[0]} != {f["path"] for f in expected}
        ):
            raise AssertionError(f"{name}: the two backends disagree")
        over = "" if finished else "over "
        rows.append(
            f"| {files:,} | {name} | {our_times[0] * 1000:.1f} | {mine * 1000:.1f} "
            f"| {over}{theirs * 1000:,.0f} | {over}{theirs / mine:,.0f}x | 10x |"
        )
    return rows


def delay(change: Callable[[str], object], path: Path, *, exists: bool) -> float:
    """Return the longest time until a file comes or goes, in milliseconds."""
    times = []
    for n in range(ROUNDS):
        time.sleep(0.11)
        change(f"/{path.name}{n}")
        start = time.perf_counter()
        while Path(f"{path}{n}").exists() != exists:
            time.sleep(0.002)
        times.append(time.perf_counter() - start)
    return max(times) * 1000


def cpu(pids: list[int]) -> float:
    """Return the seconds for which processes have run."""
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def idle_load(conn: psycopg.Connection[Any], daemon: int) -> str:
    """Return the share of a core that polling takes, in the server and the daemon."""
    sessions = (
        "SELECT pid FROM pg_stat_activity "
        "WHERE application_name = 'deepmount' AND datname = current_database()"
    )
    groups = [[pid for (pid,) in conn.execute(sessions)], [daemon]]
    time.sleep(1)
    before = [cpu(pids) for pids in groups]
    time.sleep(IDLE)
    return " + ".join(
        f"{(cpu(pids) - start) / IDLE:.2%}" for pids, start in zip(groups, before, strict=True)
    )


def small_files(directory: Path) -> None:
    """Write 5,000 files through the mount, and wait until they are stored."""
    for n in range(5000):
        if n % 100 == 0:
            (directory / str(n // 100)).mkdir(parents=True)
        (directory / str(n // 100) / str(n)).write_text("line\n" * 200)
    fd = os.open(directory, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def measure(scratch: Path, url: str, files: int) -> tuple[list[str], str]:
    """Fill a store, and return its rows of the two tables."""

    def mount(name: str) -> deepmount.Backend:
        at = scratch / f"{name}{files}"
        return deepmount.mount(at, routes={"/": url + "&namespace=bench"}, state=f"{at}.state")

    with (
        psycopg.connect(url, autocommit=True) as conn,
        PostgresStore.from_conn_string(url) as store,
    ):
        store.setup()
        conn.execute(FILL, [files])
        conn.execute("VACUUM ANALYZE store")
        stock = StoreBackend(store=store, namespace=lambda _: ("bench",))
        opening, ours = timed(lambda: mount("ours"))
        with ours:
            rows = compare(url, ours, files)
            idle = idle_load(conn, ours.status()["pid"])
            written = delay(lambda key: stock.write(key, "x"), ours.path / "stock", exists=True)
            deleted = delay(
                lambda key: store.delete(("bench",), key), ours.path / "stock", exists=False
            )
            with mount("other") as other:
                notified = delay(
                    lambda key: other.write(key, "x"), ours.path / "daemon", exists=True
                )
                removed = delay(other.delete, ours.path / "daemon", exists=False)
            writing, _ = timed(lambda: small_files(ours.path / "small"))
    return rows, (
        f"| {files:,} | {opening * 1000:.0f} | {notified:.0f} | {removed:.0f} "
        f"| {written:.0f} | {deleted:.0f} | {writing * 1000:,.0f} | {idle} |"
    )


def main(scratch: str, small: str, large: str) -> None:
    """Print the tables."""
    results = [
        measure(Path(scratch), url, files) for url, files in ((small, 10_000), (large, 100_000))
    ]
    print("\n| Files | Call | First, ms | Median, ms | Stock, ms | Faster by | Target |")
    print("|---|---|---|---|---|---|---|")
    print("\n".join(row for rows, _ in results for row in rows))
    print(
        "\n| Files | Mount, ms | A daemon's write shows, slowest, ms (target 200) "
        "| Its deletion, ms (200) "
        "| A stock write, ms (1,000) | A stock deletion, ms (1,000) "
        "| 5,000 small files, ms | Idle CPU, server + daemon |"
    )
    print("|---|---|---|---|---|---|---|---|")
    print("\n".join(row for _, row in results))


if __name__ == "__main__":
    main(*sys.argv[1:])
