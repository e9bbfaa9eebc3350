from shop import settings


def tax(cents: int) -> int:
    return (cents * settings.TAX_PERCENT + 50) // 100


def shipping(cents: int) -> int:
    return 0 if cents >= settings.FREE_SHIPPING_FROM else 495


def total(prices: list[int]) -> int:
    net = sum(prices) + shipping(sum(prices))
    return net + tax(net)
