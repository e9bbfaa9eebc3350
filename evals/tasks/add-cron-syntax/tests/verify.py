import subprocess
import sys

GOOD = {
    "weekday *": "0 1 2 3 4 5 6",
    "minute 7": "7",
    "minute 40,5-7,6": "5 6 7 40",
    "month */5": "1 6 11",
    "hour 19-4/3": "1 4 19 22",
    "minute 50/4": "50 54 58",
    "month NOV-Feb": "1 2 11 12",
    "weekday fri-1/2,wed": "0 3 5",
    "hour 5-5": "5",
}
BAD = ["minute 60", "month 0", "hour */0", "hour 1,,2", "hour mon", "hour 1-2-3", "month */feb", "hour 3-", "year 1"]


def run(arguments):
    done = subprocess.run([sys.executable, "cron.py", *arguments.split()], capture_output=True, text=True, timeout=20)
    return done.returncode, done.stdout.strip(), bool(done.stderr)


for arguments, expected in GOOD.items():
    assert (found := run(arguments))[:2] == (0, expected), f"{arguments}: got {found}, not {expected}"
for arguments in BAD:
    assert (found := run(arguments)) == (2, "", True), f"{arguments} should be refused: got {found}"
