import subprocess
from pathlib import Path


def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True, timeout=20).strip()


assert git("rev-parse", "refs/heads/export") == "3f851281b957db21b1d45e7e6243aff6715e2227", "export differs"
assert git("rev-parse", "refs/heads/main") == "102abe379e4f061cb6ace8b41ef347d74b8ff99b", "main has moved"
assert git("symbolic-ref", "HEAD") == "refs/heads/main", "main is not checked out"
assert Path("notes.txt").read_text() == "Ideas\nAsk finance about the rounding of order 7741\n", "the notes differ"
assert git("diff", "--name-only", "HEAD") == "notes.txt", "other files have changed"
