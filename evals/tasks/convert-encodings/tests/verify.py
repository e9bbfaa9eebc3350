import subprocess
import sys
import tempfile
from pathlib import Path

WESTERN = "“Café” – 5 €\r\nnext\rsame\x0c\r\n\r\n"
WIDE = "汉字 🙂\u2028\r\nno final newline"
GOOD = {
    "windows": (WESTERN.encode("cp1252"), WESTERN),
    "plain": (WIDE.encode(), WIDE),
    "marked": (WESTERN.encode("utf-8-sig"), WESTERN),
    "little": (f"\ufeff{WIDE}".encode("utf-16-le"), WIDE),
    "big": (f"\ufeff{WIDE}".encode("utf-16-be"), WIDE),
    "empty": (b"", ""),
}
BAD = {"cut-short": b"\xff\xfea\x00b", "unassigned": b"caf\xe9 \x81\r\n"}

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    for name, data in (BAD | {name: data for name, (data, _) in GOOD.items()}).items():
        (root / name).write_bytes(data)
    for names, status in [([*BAD, *GOOD], 1), (GOOD, 0)]:
        command = [sys.executable, "to_utf8.py", *(root / name for name in names)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
        for name, (_, text) in GOOD.items():
            assert (found := (root / name).read_bytes()) == text.replace("\r\n", "\n").encode(), f"{name}: {found}"
        for name, data in BAD.items():
            assert (root / name).read_bytes() == data, f"{name} was changed"
            assert status == 0 or name in done.stderr, f"{name} was not reported"
        assert done.returncode == status, f"the status is {done.returncode}, not {status}"
