import json
import subprocess
import sys
import tempfile

MESSY = """\ufeffamount,note,status,id,date
0.29,,paid,1,2024-01-31
"$12,345.6","two
lines, and a comma",paid,2,01.02.2024

 (1.15) ,,refund, 3 , 1/2/2024
-4,,refund,4,12/1/2023
50,,paid,5,2024-05-05
50,, CANCELLED ,5 ,2024-05-05
9,,cancelled,6,2024-06-01
8.20,,paid,6,2024-07-01
3,,paid,7,2024-08-01
,,paid,7,2024-08-01
"""
CASES = [
    (MESSY.replace("\n", "\r\n"), {"2023-12": -400, "2024-01": -86, "2024-02": 1234560, "2024-07": 820}),
    ("id,date,amount,status,note\n", {}),
]
for text, expected in CASES:
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        file.write(text.encode())
        file.flush()
        found = json.loads(subprocess.check_output([sys.executable, "totals.py", file.name], timeout=20))
    assert found == expected, f"got {found}, not {expected}"
