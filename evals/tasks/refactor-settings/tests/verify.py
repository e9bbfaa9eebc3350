import subprocess
import sys

# The code under test runs in another process, so that it cannot end this one with a pass.
PROBE = """
import dataclasses, inspect
from shop import pricing, printing, settings
usual = settings.Settings()
other = settings.Settings(currency="NOK", tax_percent=25, free_shipping_from=900)
print(dataclasses.astuple(usual), usual.__dataclass_params__.frozen)
print({"CURRENCY", "TAX_PERCENT", "FREE_SHIPPING_FROM", "configure"} & set(vars(settings)))
for function in pricing.tax, pricing.shipping, pricing.total, printing.receipt:
    assert [p.default for p in inspect.signature(function).parameters.values()][1:] == [inspect.Parameter.empty]
for shop in other, usual:
    print(pricing.tax(250, shop), pricing.shipping(900, shop), pricing.total([400, 600], shop))
print(printing.receipt([100], other))
"""
CASES = [
    (["-c", PROBE], "('EUR', 19, 5000) True\nset()\n63 0 1250\n48 495 1779\nShipping: 4.95 NOK\nTotal: 7.44 NOK\n"),
    (["main.py", "2000", "3000"], "Shipping: 0.00 EUR\nTotal: 59.50 EUR\n"),
    (["main.py", "505", "--swiss"], "Shipping: 4.95 CHF\nTotal: 10.80 CHF\n"),
]
for arguments, expected in CASES:
    found = subprocess.check_output([sys.executable, "-B", *arguments], text=True, timeout=20)
    assert found == expected, f"got {found!r}, not {expected!r}"
