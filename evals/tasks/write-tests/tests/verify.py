import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ORIGINAL = (Path(__file__).parent.parent / "workspace/limiter.py").read_text()
# These keep the promises, so tests that compare the source or read private fields fail.
REWRITES = [("_calls", "_history"), ("len(calls) >= self._limit", "not len(calls) < self._limit")]
FAULTS = [
    ("limit < 1", "limit < 0"),
    ("setdefault(key,", "setdefault('',"),
    ("time < self._window", "time <= self._window"),
    ("time < self._window", "time < self._window / 2"),
    (">= self._limit", "> self._limit"),
    ("return False", "calls.append(now); return False"),
    ("pop(key, None)", "clear()"),
    ("pop(key, None)", "pop(key)"),
    ("pop(key, None)", "get(key)"),
]


def passes(source):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy("test_limiter.py", folder)
        Path(folder, "limiter.py").write_text(source)
        command = [sys.executable, "-m", "unittest", "test_limiter"]
        return subprocess.run(command, cwd=folder, capture_output=True, timeout=20).returncode == 0


assert Path("limiter.py").read_text() == ORIGINAL, "limiter.py was changed"
assert passes(ORIGINAL), "the tests fail on the correct code"
for old, new in REWRITES:
    assert passes(ORIGINAL.replace(old, new)), f"the tests reject a harmless change: {new}"
for old, new in FAULTS:
    assert not passes(ORIGINAL.replace(old, new)), f"the tests miss this fault: {new}"
