import subprocess
import sys
import tempfile
from pathlib import Path


def run(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=20).strip()


assert not Path(".git/MERGE_HEAD").exists(), "the merge is not committed"
PARENTS = {"b6e66c21c31edb4fc8350bdb4de9fbb69014fb43", "116abdc3d98963355f1c827d03de0e3a5244264c"}
merges = run("git", "log", "--merges", "--format=%P", "main").splitlines()
assert PARENTS in [set(line.split()) for line in merges], "main has no merge of the two branches"
CASES = [
    (["quote.py", "100", "9"], "1300"),
    (["quote.py", "100", "10"], "1300"),
    (["quote.py", "2500", "2"], "5000"),
    (["quote.py", "520", "10"], "5080"),
    (["bulk.py", "110"], "1390 5350 9900"),
    (["-c", "import quote; print(quote.total(1000, 20), hasattr(quote, 'price'))"], "18000 False"),
]
with tempfile.TemporaryDirectory() as committed:
    run("git", "clone", "-q", "-b", "main", ".", committed)
    for arguments, expected in CASES:
        found = run(sys.executable, *arguments, cwd=committed)
        assert found == expected, f"{arguments}: got {found}, not {expected}"
