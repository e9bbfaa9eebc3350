import subprocess
import tempfile
from pathlib import Path

KEPT = ["a.txt", "one/a.txt", "two  words/b c", ".hidden", "-n", "*", "back\\slash", "new\nline", "x.tmpl", "d.tmp/e"]
script = Path("backup.sh").resolve()

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)

    def backup(*arguments):
        done = subprocess.run(["sh", script, *arguments], cwd=root, capture_output=True, text=True, timeout=20)
        return done.returncode, done.stdout.strip()

    def contents(name):
        return {
            str(file.relative_to(root / name)): file.read_text() for file in (root / name).rglob("*") if file.is_file()
        }

    everything = {name: name for name in [*KEPT, "junk.tmp", "one/junk.tmp"]}
    for name in everything:
        file = root / "my files" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(name)
    for source, destination in [("my files", "new/safe place"), (f"{root}/my files/", f"{root}/second")]:
        assert (found := backup(source, destination)) == (0, "copied 10 files"), found
        assert (found := contents(destination)) == {name: name for name in KEPT}, found
    assert contents("my files") == everything, "the source has changed"
    (root / "empty").mkdir()
    assert (found := backup("empty", "third")) == (0, "copied 0 files"), found
    (root / "blocked").mkdir()
    (root / "blocked/one").write_text("a file where a folder is needed")
    for arguments in [("absent", "fourth"), ("my files", "blocked")]:
        status, output = backup(*arguments)
        assert status != 0 and "copied 10 files" not in output and "copied 0" not in output, f"{arguments} should fail"
