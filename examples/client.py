#!/usr/bin/env python3
"""Runs one turn on a running Host and streams the answer: client.py SOCKET PROMPT"""

import json
import os
import socket
import sys
import uuid


def run(path: str, prompt: str) -> str | None:
    """Returns why the turn did not complete, if it did not."""
    params = {
        "id": uuid.uuid4().hex,
        "message": {"text": prompt},
        "caller": {"directory": os.getcwd(), "env": dict(os.environ)},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "turn/start", "params": params}
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(path)
        host.sendall(json.dumps(request).encode() + b"\n")
        for line in host.makefile("rb"):
            match json.loads(line):
                case {"error": {"message": str(why)}} | {"method": "session/halted", "params": {"reason": str(why)}}:
                    return why
                case {"params": {"delta": {"kind": "text", "text": text}}}:
                    print(text, end="", flush=True)
                case {"params": {"event": {"type": "turn_ended", "outcome": outcome}}}:
                    print()
                    return None if outcome == "completed" else f"turn {outcome}"
    return "the Host went away"


if __name__ == "__main__":
    sys.exit(run(sys.argv[1], sys.argv[2]) if len(sys.argv) == 3 else __doc__)
