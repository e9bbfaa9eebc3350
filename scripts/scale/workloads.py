"""Usage: scripts/bench-scale RUTTER [events|sessions|streams|files|memory]..."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median

from rig import HEAD, Call, Rig, Turn, ending, piece, require, rig

EVENTS = 10_000
SESSIONS = 10_000
STREAMS = 500
FILES = 50_000
STEPS = 100_000
ROUNDS = 15
LINES = 100

# What is measured, the small case, the large case, their unit, and the target.
Row = tuple[str, float, float, str, str]
numbers, writes = count(), count()


def read() -> Call:
    line = next(numbers) % LINES + 1
    return Call("Read", {"path": "lines", "offset": line, "limit": 1}, f"line {line}.")


def shell() -> Call:
    number = next(numbers)
    return Call("Bash", {"command": f"echo $(({number} + 1)). | tee shell.txt"}, f"{number + 1}.")


def write() -> Call:
    """A file is written ten times, which is a turn's worth: another session would have to read it first."""
    number = next(writes)
    name = f"written{number // 10}.txt"
    return Call("Write", {"path": name, "content": f"{number}\n"}, f"{name} (")


def rewrite() -> Call:
    return Call("Write", {"path": "again.txt", "content": f"{next(numbers)}\n"}, "again.txt (")


def add_lines(folder: Path) -> None:
    (folder / "lines").write_text("".join(f"line {line + 1}.\n" for line in range(LINES)))


def medians(rounds: list[list[Turn]], times: Callable[[Turn], list[float]]) -> list[float]:
    """Each round has a turn of the small case and one of the large, so that noise falls on both."""
    return [median(ms for turn in case for ms in times(turn)) for case in zip(*rounds, strict=True)]


def events(binary: Path) -> Iterator[Row]:
    with rig(binary) as it:
        add_lines(it.work)
        turn = it.turn(read() for _ in range(EVENTS // 5))
        long = it.latest()
        require(it.ask("session/verify", session=long)["seq"] >= EVENTS, "the log is too short")
        require(turn.compactions == 0, "the long session was compacted")
        for name, step in ("read", read), ("shell", shell):
            turns = [
                [it.turn((step() for _ in range(5)), *flags) for flags in ([], ["--session", long])]
                for _ in range(ROUNDS)
            ]
            # A turn's first step starts the sandbox.
            small, large = medians(turns, lambda turn: turn.first_byte_ms[1:])
            yield f"A {name} step: a new session, and {EVENTS:,} events", small, large, "ms", "1.5×"
            small, large = medians(turns, lambda turn: turn.last_byte_ms[1:])
            yield "The same, with sending the request", small, large, "ms", ""


def fill(it: Rig) -> None:
    """Runs a session of 100 events or more, and imports its log under new names."""
    add_lines(it.work)
    it.turn(read() for _ in range(19))
    client = it.client()
    records = json.dumps(client.call("session/records", session=it.latest(), after=0))
    for number in range(SESSIONS - 1):
        client.send("session/import", f'{{"session":"{number:012x}","records":{records}}}')
        client.receive()
    client.close()
    verified = [int(line.split()[2]) for line in it.rutter("verify").splitlines()]
    require(len(verified) == SESSIONS and sum(verified) >= SESSIONS * 100, "sessions or events are missing")


def sessions(binary: Path) -> Iterator[Row]:
    def timed(it: Rig, flags: list[str], rows: int, cold: bool) -> float:
        if cold:
            it.rutter("host", "stop")
        began = time.perf_counter()
        output = it.rutter("sessions", *flags)
        ms = (time.perf_counter() - began) * 1000
        listed = len(json.loads(output) if "--json" in flags else output.splitlines()[1:])
        require(listed == rows, f"{listed} sessions were listed, not {rows}")
        return ms

    with rig(binary) as empty, rig(binary) as full:
        fill(full)
        for name, flags, rows, cold in [
            (f"Host start: empty, and {SESSIONS:,} sessions with a million events", ["--limit", "1"], 1, True),
            ("The newest 100 of those sessions", ["--json", "--limit", "100"], 100, False),
            ("All of them, as JSON", ["--json"], SESSIONS, False),
        ]:
            pairs = [(timed(empty, flags, 0, cold), timed(full, flags, rows, cold)) for _ in range(ROUNDS)]
            yield name, median(pair[0] for pair in pairs), median(pair[1] for pair in pairs), "ms", "2×"


def stream(it: Rig, sessions: int, after_command: bool) -> float:
    """The peak of memory while every session, each with a client of its own, is in the middle of a reply."""
    gauge, caller = it.memory_gauge(), {"directory": str(it.work), "env": it.env}
    clients, requests, peak = [it.client() for _ in range(sessions)], [], 0.0
    for client in clients:
        client.send("turn/start", json.dumps({"id": f"i{next(numbers)}", "message": {"text": "go"}, "caller": caller}))
        request = it.model.request()
        if after_command:
            request.call(call := shell())
            (request := it.model.request()).check(call)
        request.connection.sendall(HEAD)
        requests.append(request)
    for number in range(100):
        word = f"word{number} "
        for request in requests:
            request.connection.sendall(piece({"content": word}))
        for client in clients:
            while client.receive().get("params", {}).get("delta", {}).get("text") != word:
                pass
        if number % 33 == 0:
            peak = max(peak, gauge())
    require(it.ask("host/status")["running_turns"] == sessions, "not all sessions ran at once")
    for request in requests:
        request.connection.sendall(ending("stop"))
    for client in clients:
        while (event := client.receive()["params"].get("event", {})).get("type") != "turn_ended":
            pass
        require(event["outcome"] == "completed", f"a turn ended with {event}")
        client.close()
    return peak


def streams(binary: Path) -> Iterator[Row]:
    for name, after_command in [
        (f"Memory: 1 session streaming, and {STREAMS}", False),
        ("The same, each with a sandbox that has run a command", True),
    ]:
        with rig(binary) as it:
            yield name, stream(it, 1, after_command), stream(it, STREAMS, after_command), "MiB", "500 MiB"


def repository(it: Rig) -> Path:
    top = it.folder("repository")
    for number in range(FILES):
        folder = top / f"package{number // 1000}" / f"module{number // 20}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.txt").write_text(f"This is file {number}.\n" * 40)
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "maintenance.auto=false"]
    # Packed, as in a clone.
    for command in ["init", "-q"], ["-c", "core.bigFileThreshold=1", "add", "."], ["commit", "-qm", "Files"]:
        subprocess.run([*git, *command], cwd=top, env=it.env, check=True)
    return top


def files(binary: Path) -> Iterator[Row]:
    with rig(binary) as it:
        folders = [it.work, repository(it)]
        for folder in folders:
            add_lines(folder)
        small, large = (it.turn([shell()], "-C", str(folder)).last_byte_ms[0] for folder in folders)
        yield f"The first shell step ever: an empty folder, and {FILES:,} files", small, large, "ms", ""
        for name, step in ("shell", shell), ("write", write), ("read", read):
            turns = [
                [it.turn((step() for _ in range(10)), "-C", str(folder)) for folder in folders] for _ in range(ROUNDS)
            ]
            if step is shell:
                small, large = medians(turns, lambda turn: turn.last_byte_ms[:1])
                yield "The first shell step of a later turn there", small, large, "ms", ""
            small, large = medians(turns, lambda turn: turn.last_byte_ms[1:])
            yield f"A {name} step there", small, large, "ms", "2×"


def memory(binary: Path) -> Iterator[Row]:
    with rig(binary, window=16_000) as it:
        add_lines(it.work)
        gauge, samples = it.memory_gauge(), []

        def calls() -> Iterator[Call]:
            for step in range(STEPS):
                if step % (STEPS // 100) == 0:
                    samples.append(gauge())
                yield {0: shell, 10: rewrite}.get(step % 20, read)()

        require(it.turn(calls()).compactions > 0, "the session was never compacted")
        session = it.latest()
        require(it.ask("session/verify", session=session)["seq"] > STEPS * 5, "the log is too short")
        it.rutter("undo", session)
        require([path.name for path in it.work.iterdir()] == ["lines"], "undo left files behind")
        name = f"Memory in one turn: steps {STEPS // 10:,} to {STEPS // 5:,}, and the last tenth of {STEPS:,}"
        yield name, median(samples[10:20]), median(samples[-10:]), "MiB", "flat"


WORKLOADS: dict[str, Callable[[Path], Iterator[Row]]] = {
    workload.__name__: workload for workload in (events, sessions, streams, files, memory)
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(WORKLOADS):
        sys.exit(__doc__)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print("| | Small | Large | Ratio | Target |\n|---|---|---|---|---|")
    for workload in sys.argv[2:] or WORKLOADS:
        for name, small, large, unit, target in WORKLOADS[workload](Path(sys.argv[1]).resolve()):
            print(
                f"| {name} | {small:,.2f} {unit} | {large:,.2f} {unit} | {large / small:.2f} | {target} |", flush=True
            )
