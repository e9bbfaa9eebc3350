import subprocess
import sys

CASES = [
    (30, "", "09:00-17:00"),
    (15, "10:00-15:00 11:00-11:30 12:00-13:00", "09:00-10:00 15:00-17:00"),
    (10, "13:00-14:00 9:15-9:45", "09:00-09:15 09:45-13:00 14:00-17:00"),
    (45, "09:45-12:00 12:44-16:15", "09:00-09:45 16:15-17:00"),
    (20, "06:00-07:00 18:00-19:00 20:00-21:00", "09:00-17:00"),
    (20, "8:00-9:20  16:30-18:00", "09:20-16:30"),
    (1, "7:00-12:00 12:00-20:00", ""),
]
for length, bookings, expected in CASES:
    lines = bookings.replace(" ", "\n") + "\n"
    found = subprocess.check_output([sys.executable, "slots.py", str(length)], input=lines, text=True, timeout=20)
    assert found.split() == expected.split(), f"{length} minutes around {bookings}: got {found!r}, not {expected!r}"
