import sys

from shop.printing import receipt
from shop.settings import Settings

arguments = sys.argv[1:]
settings = Settings()
if "--swiss" in arguments:
    arguments.remove("--swiss")
    settings = Settings("CHF", 8)
print(receipt([int(cents) for cents in arguments], settings))
