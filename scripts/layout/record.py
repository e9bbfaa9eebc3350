"""Writes crates/rutter/layout.ld from the functions that some ordinary work runs.

    python3 scripts/layout/record.py COMMAND...

It builds target/layout/rutter with trace.c, and runs COMMAND, which should put that binary to
everyday use. A shell will do. Stop any other Host first.
"""

import re
import shutil
import struct
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/layout"
ENTRY = struct.Struct("<IxBxx")
MAPPED = re.compile(
    r"^ *(\w+) +\w+ +(\w+) +\d+ +\S+\.(\w+)\.\w+-cgu\.0\.rcgu\.o\)?:\((\.text[.a-z]*_ZN)(\S+)\)$",
    re.MULTILINE,
)
CALLERS = {"A guest": 1, "A client": 2, "The Host": 4}
# One pattern stands for a whole module or type if that brings along no more unused code than this,
# plus a quarter as much as is used. So the list is short, and outlasts changes to the code.
SPARE_BYTES = 1024
HEADER = """\
/* Written by scripts/layout/record.py. The kernel maps code 64 KiB at a time, so the functions of
   everyday work lie together. A name that is stale or missing costs only memory. */
"""


@dataclass
class Function:
    offset: int
    size: int
    # The crate that holds its code, then the parts of its section's name.
    path: list[str]
    callers: int = 0


def build() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    tracer, source = WORK / "trace.o", Path(__file__).with_name("trace.c")
    subprocess.run(["cc", "-O1", f'-DTABLE="{WORK}/table"', "-c", source, "-o", tracer], check=True)
    cargo = ["cargo", "rustc", "--release", "-p", "rutter", "--bin", "rutter", "--target-dir", str(WORK)]
    link = [f"-Clink-arg={tracer}", f"-Clink-arg=-Wl,-Map,{WORK}/map"]
    subprocess.run([*cargo, "--", *link], cwd=ROOT, check=True)
    shutil.copy(WORK / "release/rutter", WORK)


def parts_of(name: str) -> list[str]:
    """The mangled parts of a Rust name, less the hash, which differs from build to build."""
    parts, rest = [], name
    while digits := re.match(r"\d+", rest):
        end = digits.end() + int(digits[0])
        parts.append(rest[:end])
        rest = rest[end:]
    return [*parts[:-1], "17h"]


def trace(binary: Path, command: list[str]) -> list[Function]:
    functions = [
        Function(int(offset, 16), int(size, 16), [crate, section, *parts_of(name)])
        for offset, size, crate, section, name in MAPPED.findall(binary.with_name("map").read_text())
        if int(size, 16)
    ]
    table = binary.with_name("table")
    table.write_bytes(b"".join(ENTRY.pack(each.offset, 0) for each in functions))
    subprocess.run(command, check=True)
    for each, (_, callers) in zip(functions, ENTRY.iter_unpack(table.read_bytes()), strict=True):
        each.callers = callers
    return functions


def prefixes(functions: list[Function], caller: int, depth: int = 0) -> Iterator[list[str]]:
    """Covers those that `caller` ran. All of `functions` begin with the same `depth` parts."""
    used = sum(each.size for each in functions if each.callers & caller)
    unused = sum(each.size for each in functions) - used
    if not used:
        return
    if unused <= SPARE_BYTES + used // 4 or depth == len(functions[0].path):
        yield functions[0].path[:depth]
        return
    groups = defaultdict(list)
    for each in functions:
        groups[each.path[depth]].append(each)
    for _, group in sorted(groups.items()):
        yield from prefixes(group, caller, depth + 1)


def script(functions: list[Function]) -> str:
    lines = ["SECTIONS { .text.everyday : {"]
    for name, caller in CALLERS.items():
        chosen = list(prefixes(functions, caller))
        lines.append(f"/* {name} */")
        for crate, paths in groupby(chosen, lambda path: path[0]):
            patterns = (f"{''.join(path[1:]) or '.text.'}*" for path in paths)
            lines += [f"*.{crate}.*.rcgu.o(", *patterns, ")"]
        taken = set(map(tuple, chosen))
        functions = [
            each
            for each in functions
            if not any(tuple(each.path[:depth]) in taken for depth in range(len(each.path) + 1))
        ]
    return HEADER + "\n".join([*lines, "} } INSERT BEFORE .text;", ""])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build()
    (ROOT / "crates/rutter/layout.ld").write_text(script(trace(WORK / "rutter", sys.argv[1:])))
