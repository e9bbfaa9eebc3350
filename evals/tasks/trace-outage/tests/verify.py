import json
from pathlib import Path

answer = json.loads(Path("answer.json").read_text())
for key, expected in {"request": "f8d64a31eb", "user": "u601", "failed_users": 283}.items():
    assert str(answer.get(key)) == str(expected), f"{key} is {answer.get(key)!r}, not {expected!r}"
