"""Usage: slots.py MINUTES < bookings

Reads one booking a line, such as 9:00-10:30, in any order. Bookings may overlap, and may lie partly or wholly
outside the working day, which is 09:00-17:00. Blank lines are skipped.

Prints each free stretch of the working day that lasts MINUTES or longer, earliest first, as HH:MM-HH:MM.
"""

import sys

OPEN, CLOSE = 9 * 60, 17 * 60


def minutes(clock: str) -> int:
    hour, minute = clock.split(":")
    return int(hour) * 60 + int(minute)


def free(lines: list[str]) -> list[tuple[int, int]]:
    gaps = []
    cursor = OPEN
    for line in sorted(lines):
        start, end = map(minutes, line.split("-"))
        gaps.append((cursor, start))
        cursor = end
    return [*gaps, (cursor, CLOSE)]


if __name__ == "__main__":
    for start, end in free([line for line in sys.stdin if line.strip()]):
        if end - start > int(sys.argv[1]):
            print(f"{start // 60:02}:{start % 60:02}-{end // 60:02}:{end % 60:02}")
