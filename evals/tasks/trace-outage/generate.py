"""Writes the same logs every time: rotated, partly compressed, and in two time zones."""

import gzip
import hashlib
from datetime import datetime, timedelta, timezone
from pathlib import Path

START = datetime(2025, 3, 9, 8, tzinfo=timezone(timedelta(0)))
ZONES = {"app-1": timezone(timedelta(hours=-5)), "app-2": timezone(timedelta(hours=1))}
CULPRIT = 1711
events: dict[str, list[tuple[datetime, str]]] = {"gateway": [], "app-1": [], "app-2": []}

for number in range(3000):
    noise = hashlib.sha256(str(number).encode()).digest()
    request, time = noise[:5].hex(), START + timedelta(seconds=7 * number)
    path = "/checkout" if number == CULPRIT or noise[5] < 90 else "/search"
    down = number > CULPRIT and path == "/checkout" and noise[6] < 200
    status = 503 if number != CULPRIT and (down or noise[7] < 12) else 200
    user = int.from_bytes(noise[8:10], "big") % 700
    events["gateway"].append((time, f"request={request} user=u{user} path={path} status={status}"))
    if status == 200:
        server = "app-1" if noise[10] < 128 else "app-2"
        local = time.astimezone(ZONES[server])
        lock = f"stock-{request[:4]}"
        events[server].append((local, f"[{request}] acquired lock {lock}"))
        if number != CULPRIT:
            verb = "released" if noise[11] < 240 else "timed out, released"
            events[server].append((local + timedelta(seconds=1 + noise[12]), f"[{request}] {verb} lock {lock}"))

Path("logs").mkdir()
for name, entries in events.items():
    lines = [f"{time.isoformat()} {text}\n" for time, text in sorted(entries)]
    cut = len(lines) * 2 // 3
    Path(f"logs/{name}.log.1.gz").write_bytes(gzip.compress("".join(lines[:cut]).encode(), mtime=0))
    Path(f"logs/{name}.log").write_text("".join(lines[cut:]))
