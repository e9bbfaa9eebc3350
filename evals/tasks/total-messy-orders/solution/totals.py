import csv
import json
import re
import sys
from collections import Counter
from datetime import datetime
from decimal import Decimal

with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    header, *rows = ([value.strip() for value in row] for row in csv.reader(file) if "".join(row).strip())
orders = {order["id"]: order for order in (dict(zip(header, row, strict=True)) for row in rows)}
totals: Counter[str] = Counter()
for order in orders.values():
    date, amount = order["date"], order["amount"]
    if amount and order["status"].lower() != "cancelled":
        layout = "%d.%m.%Y" if "." in date else "%m/%d/%Y" if "/" in date else "%Y-%m-%d"
        cents = int(Decimal(re.sub(r"[$,)]", "", amount).replace("(", "-")) * 100)
        totals[datetime.strptime(date, layout).strftime("%Y-%m")] += cents
print(json.dumps(totals))
