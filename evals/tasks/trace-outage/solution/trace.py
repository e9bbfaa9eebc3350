import gzip
import json
from datetime import datetime
from pathlib import Path


def read(pattern: str) -> list[list[str]]:
    files = Path("logs").glob(pattern)
    texts = (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files)
    return [line.split() for text in texts for line in text.decode().splitlines()]


app = read("app-*")
released = {words[1] for words in app if "released" in words}
[(taken, request)] = [(words[0], words[1].strip("[]")) for words in app if words[1] not in released]
gateway = read("gateway*")
[user] = [words[2].removeprefix("user=") for words in gateway if words[1] == f"request={request}"]
later = [words for words in gateway if datetime.fromisoformat(words[0]) > datetime.fromisoformat(taken)]
failed = {words[2] for words in later if words[3:] == ["path=/checkout", "status=503"]}
Path("answer.json").write_text(json.dumps({"request": request, "user": user, "failed_users": len(failed)}))
