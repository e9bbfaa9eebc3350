import sys

import quote

print(*(quote.price(int(sys.argv[1]), count) for count in (10, 50, 100)))
