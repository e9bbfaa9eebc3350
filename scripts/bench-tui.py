#!/usr/bin/env python3
"""Times the terminal UI on a pseudo-terminal, on Linux. Usage: bench-tui.py FOLDER_WITH_THE_BINARIES"""

import json
import os
import pty
import select
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

RUNS = 21
READY = b"scripted"  # The status line names the model.


class Terminal:
    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self.began = time.perf_counter()
        self.pid, self.screen = pty.fork()
        if self.pid == 0:
            termios.tcsetwinsize(0, (50, 200))
            os.execve(command[0], command, env)

    def ms_until(self, text: bytes, since: float) -> float:
        seen = b""
        while text not in seen:
            if not select.select([self.screen], [], [], 30)[0]:
                sys.exit(f"never saw {text!r}")
            seen += (chunk := os.read(self.screen, 1 << 16))
            if b"\x1b[6n" in chunk:
                os.write(self.screen, b"\x1b[1;1R")
        return (time.perf_counter() - since) * 1000

    def drain(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while select.select([self.screen], [], [], max(0, end - time.monotonic()))[0] and time.monotonic() < end:
            os.read(self.screen, 1 << 16)

    def cpu_ms(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


@contextmanager
def terminal(command: list[str], env: dict[str, str]) -> Iterator[Terminal]:
    opened = Terminal(command, env)
    try:
        yield opened
    finally:
        os.close(opened.screen)
        os.waitpid(opened.pid, 0)


def measure(rutter: str, env: dict[str, str]) -> None:
    def session() -> str:
        lines = subprocess.check_output([rutter, "run", "--json", "go"], env=env, stdin=subprocess.DEVNULL)
        return str(json.loads(lines.splitlines()[0])["session"])

    def opening(text: bytes, *flags: str) -> str:
        times = []
        for _ in range(RUNS):
            with terminal([rutter, *flags], env) as ui:
                times.append(ui.ms_until(text, ui.began))
        return f"{median(times):.1f} ms"

    short, long = session(), session()
    events = len(subprocess.check_output([rutter, "log", long, "--json"], env=env).splitlines())
    print("first frame:", opening(b"\x1b[?25h"))
    print("a one-turn session is shown:", opening(b"Finished", "--session", short))
    print(f"a session of {events} events is shown:", opening(b"Finished", "--session", long))
    with terminal([rutter], env) as ui:
        ui.ms_until(READY, ui.began)
        ui.drain(1)
        before = ui.cpu_ms()
        ui.drain(5)
        print(f"CPU time in 5 idle seconds: {ui.cpu_ms() - before:.1f} ms")
    with terminal([rutter, "--prompt", "stream"], env) as ui:
        ui.ms_until(b"word", ui.began)
        echoes = []
        for key in "αβγδεζηθικλμνξοπρστυφ":
            ui.drain(0.11)
            pressed = time.perf_counter()
            os.write(ui.screen, key.encode())
            echoes.append(ui.ms_until(key.encode(), pressed))
        print(f"a key is echoed during a stream: {median(echoes):.1f} ms, at worst {max(echoes):.1f} ms")


def main(binaries: Path, scratch: Path) -> None:
    (scratch / "work").mkdir()
    os.chdir(scratch / "work")
    Path("file").write_text("text\n")
    finished = {"reply": {"text": "Finished."}}
    reads = {"reply": {"calls": [{"name": "Read", "arguments": {"path": "file"}}] * 16}}
    stream = {"reply": {"text": ("word " * 50 + "\n\n") * 200, "pace_ms": 1}}
    (scratch / "script").write_text(json.dumps({"steps": [finished, *[reads] * 200, finished, stream]}))
    env = {"HOME": str(scratch), "RUTTER_HOME": str(scratch), "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    rutter = str(binaries / "rutter")
    with subprocess.Popen([binaries / "scripted-model", scratch / "script"], stdout=subprocess.PIPE) as model:
        assert model.stdout
        (scratch / "config.toml").write_text(
            f'model = "mine/scripted"\n[providers.mine]\nprotocol = "openai-chat"\n'
            f'base_url = "{model.stdout.readline().decode().strip()}"\n'
            f"[providers.mine.models.scripted]\ncontext_window = 1000000\n"
        )
        try:
            measure(rutter, env)
        finally:
            subprocess.run([rutter, "host", "stop"], env=env, check=False, capture_output=True)
            model.kill()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
