"""Runs the Python tool's cells, one after another, in one namespace. It needs only Python 3.9.

Stdin brings a line of JSON for each cell. Stdout takes a line with the version, and then for each cell a line of
JSON and the bytes of its images. Both are moved out of the cells' way: all that a cell prints goes to stderr.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import fcntl
import importlib
import inspect
import io
import json
import linecache
import os
import signal
import sys
import traceback
import types
from typing import Any

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 12 << 20
# Clear of the numbers that programs pick.
FIRST_PRIVATE_FD = 200


def private(fd: int) -> int:
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


class Display:
    """Shows values, as text or as images, even if a cell has replaced or closed its streams."""

    def __init__(self) -> None:
        self.text = open(private(2), "w", encoding="utf-8", errors="backslashreplace")
        self.images: list[bytes] = []

    def say(self, text: str) -> None:
        flush()
        print(text, file=self.text, flush=True)

    def show(self, *values: Any) -> None:
        for value in values:
            figures = sys.modules.get("matplotlib.figure")
            if figures and isinstance(value, figures.Figure):
                self.show_figure(value)
            elif hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
                self.show_image(png)
            else:
                self.say(repr(value))

    def show_image(self, png: bytes) -> None:
        if len(self.images) >= MAX_IMAGES:
            self.say(f"[an image is not shown: a call shows {MAX_IMAGES} at most]")
        elif len(png) > MAX_IMAGE_BYTES:
            self.say(f"[an image of over {MAX_IMAGE_BYTES >> 20} MiB is not shown: scale it down]")
        else:
            self.images.append(png)
            self.say(f"[image {len(self.images)}]")

    def show_figure(self, figure: Any) -> None:
        # Closed first, so that one which cannot be drawn fails only once.
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.show_image(png.getvalue())

    def show_open_figures(self, *_: object, **__: object) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            self.show(*map(pyplot.figure, pyplot.get_fignums()))

    def find_spec(self, name: str, *_: object) -> None:
        """As an import hook it finds nothing, but makes `pyplot.show` show the figures here."""
        if name == "matplotlib.pyplot":
            backend: Any = importlib.import_module("matplotlib.backends.backend_agg")
            backend.show = self.show_open_figures


class Notebook:
    def __init__(self, display: Display) -> None:
        self.display = display
        # A real `__main__`, in which pickle and multiprocessing find what cells define.
        sys.modules["__main__"] = types.ModuleType("__main__")
        self.variables = vars(sys.modules["__main__"])
        self.cells = 0
        self.loop: Any = None

    def run(self, source: str) -> bool:
        """Says whether the cell ran to its end."""
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                self.execute(source)
                self.display.show_open_figures()
            finally:
                ignore_interrupts()
        except BaseException as error:
            if isinstance(error, SystemExit) and error.code in (None, 0):
                return True
            self.report(error)
            return False
        return True

    def execute(self, source: str) -> None:
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(source), None, io.StringIO(source + "\n", None).readlines(), name)
        # A package may have been installed since the last cell.
        importlib.invalidate_caches()

        def build(code: Any, mode: str, flags: int = 0) -> Any:
            return compile(code, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | flags, dont_inherit=True)

        tree = build(source, "exec", ast.PyCF_ONLY_AST)
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        statements, expression = build(tree, "exec"), last and build(ast.Expression(last), "eval")
        self.evaluate(statements)
        if expression and (value := self.evaluate(expression)) is not None:
            self.variables["_"] = value
            self.display.show(value)

    def evaluate(self, code: types.CodeType) -> Any:
        value = eval(code, self.variables)
        if not code.co_flags & inspect.CO_COROUTINE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # An interrupted cell must not go on during a later one.
            task.cancel()

    def report(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        self.display.say("".join(traceback.format_exception(type(error), error, frames)).rstrip())
        # Or the next cell would draw on top of them.
        with contextlib.suppress(Exception):
            sys.modules["matplotlib.pyplot"].close("all")


def ignore_interrupts() -> None:
    # Unlike SIG_IGN, a handler is not passed on to programs.
    signal.signal(signal.SIGINT, lambda *_: None)


def main() -> None:
    ignore_interrupts()
    requests, replies = open(private(0), "rb"), open(private(1), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)

    display = Display()
    notebook = Notebook(display)
    vars(builtins)["display"] = display.show
    sys.meta_path.insert(0, display)
    sys.path.insert(0, "")
    own_pid = os.getpid()

    def reply(message: object, *images: bytes) -> None:
        replies.writelines([json.dumps(message).encode(), b"\n", *images])
        replies.flush()

    reply(f"Python {sys.version.split()[0]} at {ascii(sys.executable)}")
    for request in requests:
        ok = notebook.run(json.loads(request))
        flush()
        # The child of a cell's `fork` must not answer too.
        if os.getpid() != own_pid:
            os._exit(0 if ok else 1)
        images, display.images = display.images, []
        reply({"ok": ok, "images": [len(image) for image in images]}, *images)


if __name__ == "__main__":
    main()
