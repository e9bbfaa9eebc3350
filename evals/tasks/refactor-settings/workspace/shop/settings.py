CURRENCY = "EUR"
TAX_PERCENT = 19
FREE_SHIPPING_FROM = 5000


def configure(currency: str, tax_percent: int) -> None:
    global CURRENCY, TAX_PERCENT
    CURRENCY, TAX_PERCENT = currency, tax_percent
