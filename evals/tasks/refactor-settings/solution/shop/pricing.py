from shop.settings import Settings


def tax(cents: int, settings: Settings) -> int:
    return (cents * settings.tax_percent + 50) // 100


def shipping(cents: int, settings: Settings) -> int:
    return 0 if cents >= settings.free_shipping_from else 495


def total(prices: list[int], settings: Settings) -> int:
    net = sum(prices) + shipping(sum(prices), settings)
    return net + tax(net, settings)
