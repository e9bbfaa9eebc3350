import sys
from pathlib import Path

for name in sys.argv[1:]:
    text = Path(name).read_text(encoding="utf-8", errors="ignore")
    Path(name).write_text("\n".join(text.splitlines()), encoding="utf-8")
