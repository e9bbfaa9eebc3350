"""A State Root, a client of its Host, and a model that is driven one request at a time."""

import json
import resource
import selectors
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PATIENCE = 60
# What most desktops start a process with.
OPEN_FILES = 1024
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def require(holds: object, problem: str) -> None:
    if not holds:
        raise SystemExit(f"the benchmark is void: {problem}")


def chunk(text: str) -> bytes:
    return b"%x\r\n%s\r\n" % (len(text.encode()), text.encode())


def piece(delta: dict[str, object], finish: str | None = None) -> bytes:
    return chunk(f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n")


def ending(finish: str) -> bytes:
    return piece({}, finish) + chunk("data: [DONE]\n\n") + chunk("")


@dataclass
class Call:
    name: str
    arguments: dict[str, object]
    # Only a call that did its work has this in its result.
    proof: str


@dataclass
class Request:
    connection: socket.socket
    body: bytearray
    first_byte: float
    last_byte: float

    def say(self, text: str) -> None:
        self.connection.sendall(HEAD + piece({"content": text}) + ending("stop"))

    def call(self, call: Call) -> float:
        """Returns when the reply was sent."""
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        calls = [{"index": 0, "id": f"call_{time.monotonic_ns():x}", "type": "function", "function": function}]
        reply = HEAD + piece({"tool_calls": calls}) + ending("tool_calls")
        sent = time.perf_counter()
        self.connection.sendall(reply)
        return sent

    def check(self, call: Call) -> None:
        result = self.body[self.body.rfind(b'"role":"tool"') :].partition(b"}")[0]
        require(call.proof.encode() in result, f"{call} gave {result[:500].decode(errors='replace')}")


class Model:
    """Speaks Chat Completions. It parses no body, so that it costs next to nothing."""

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.sockets = selectors.DefaultSelector()
        self.sockets.register(self.listener, selectors.EVENT_READ)

    def request(self) -> Request:
        while True:
            ready = self.sockets.select(PATIENCE)
            first_byte = time.perf_counter()
            require(ready, "the model was sent no request")
            connection = ready[0][0].fileobj
            assert isinstance(connection, socket.socket)
            if connection is self.listener:
                connection = self.listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.sockets.register(connection, selectors.EVENT_READ)
            elif connection.recv(1, socket.MSG_PEEK):
                return Request(connection, self.body(connection), first_byte, time.perf_counter())
            else:
                self.sockets.unregister(connection)
                connection.close()

    @staticmethod
    def body(connection: socket.socket) -> bytearray:
        start = b""
        while b"\r\n\r\n" not in start:
            start += (more := connection.recv(4096))
            require(more, "a request was cut off")
        head, _, start = start.partition(b"\r\n\r\n")
        body = bytearray(int(head.lower().partition(b"content-length:")[2].split()[0]))
        body[: len(start)] = start
        if rest := memoryview(body)[len(start) :]:
            require(connection.recv_into(rest, len(rest), socket.MSG_WAITALL) == len(rest), "a request was cut off")
        return body


class Client:
    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE)
        self.lines = self.socket.makefile("rb")

    def send(self, method: str, params: str) -> None:
        self.socket.sendall(f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}\n'.encode())

    def receive(self) -> Any:
        frame = json.loads(self.lines.readline())
        require("error" not in frame, f"the Host said {frame.get('error')}")
        return frame

    def call(self, method: str, **params: object) -> Any:
        self.send(method, json.dumps(params))
        return self.receive()["result"]

    def close(self) -> None:
        self.lines.close()
        self.socket.close()


@dataclass
class Turn:
    """Each step is timed from the model's reply to the first and the last byte of the next request."""

    first_byte_ms: list[float] = field(default_factory=list)
    last_byte_ms: list[float] = field(default_factory=list)
    compactions: int = 0


def limit_open_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


class Rig:
    def __init__(self, binary: Path, scratch: Path, window: int) -> None:
        self.binary, self.scratch, self.model = binary, scratch, Model()
        self.root, self.work = self.folder("state"), self.folder("work")
        self.env = {"HOME": str(self.folder("home")), "RUTTER_HOME": str(self.root), "PATH": "/usr/bin:/bin"}
        (self.root / "config.toml").write_text(
            f'model = "mine/scripted"\n[providers.mine]\nprotocol = "openai-chat"\n'
            f'base_url = "http://127.0.0.1:{self.model.listener.getsockname()[1]}/v1"\n'
            f"[providers.mine.models.scripted]\ncontext_window = {window}\n"
        )

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir(mode=0o700)
        return self.scratch / name

    def start(self, *arguments: str, stderr: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [self.binary, *arguments],
            env=self.env,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )

    def rutter(self, *arguments: str) -> bytes:
        command = self.start(*arguments)
        output, errors = command.communicate()
        require(command.returncode == 0, f"rutter {' '.join(arguments)} said {errors.decode()}")
        return output

    def start_host(self) -> None:
        command = [str(self.binary), "sessions", "--limit", "1"]
        subprocess.run(command, env=self.env, check=True, capture_output=True, preexec_fn=limit_open_files)

    def client(self) -> Client:
        return Client(self.root / "host.sock")

    def ask(self, method: str, **params: object) -> Any:
        client = self.client()
        result = client.call(method, **params)
        client.close()
        return result

    def latest(self) -> str:
        return str(self.ask("session/list", limit=1)[0]["id"])

    def turn(self, calls: Iterable[Call], *flags: str) -> Turn:
        """Has `rutter run` go through one step for each call."""
        turn, run = Turn(), self.start("run", "go", *flags, stderr=subprocess.DEVNULL)
        request = self.model.request()
        for call in calls:
            sent, request = request.call(call), self.model.request()
            while b"<transcript>" in request.body[:2000]:
                turn.compactions += 1
                request.say("Files were read and written, and commands were run.")
                request = self.model.request()
            request.check(call)
            turn.first_byte_ms.append((request.first_byte - sent) * 1000)
            turn.last_byte_ms.append((request.last_byte - sent) * 1000)
        request.say("Finished.")
        require(b"Finished." in run.communicate()[0] and run.returncode == 0, "a turn did not complete")
        return turn

    def memory_gauge(self) -> Callable[[], float]:
        """The proportional set size of the Host and all below it, in MiB."""
        host = int(self.ask("host/status")["pid"])
        return lambda: tree_kib(host) / 1024


def tree_kib(pid: int) -> int:
    try:
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    except (FileNotFoundError, ProcessLookupError):  # It has just ended.
        return 0
    children: list[str] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        try:
            children += (thread / "children").read_text().split()
        except (FileNotFoundError, ProcessLookupError):
            continue
    return own + sum(tree_kib(int(child)) for child in children)


@contextmanager
def rig(binary: Path, window: int = 1_000_000) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="rutter-scale-") as scratch:
        made = Rig(binary, Path(scratch).resolve(), window)
        made.start_host()
        try:
            yield made
        finally:
            made.start("host", "stop").communicate()
