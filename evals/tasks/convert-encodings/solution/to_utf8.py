import codecs
import sys
from pathlib import Path


def decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252")


status = 0
for file in map(Path, sys.argv[1:]):
    try:
        file.write_bytes(decode(file.read_bytes()).replace("\r\n", "\n").encode())
    except UnicodeDecodeError as error:
        print(f"{file}: {error}", file=sys.stderr)
        status = 1
sys.exit(status)
