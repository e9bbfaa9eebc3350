import sys

from shop import printing, settings

arguments = sys.argv[1:]
if "--swiss" in arguments:
    arguments.remove("--swiss")
    settings.configure("CHF", 8)
print(printing.receipt([int(cents) for cents in arguments]))
