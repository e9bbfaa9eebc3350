from shop import pricing
from shop.settings import Settings


def receipt(prices: list[int], settings: Settings) -> str:
    lines = [("Shipping", pricing.shipping(sum(prices), settings)), ("Total", pricing.total(prices, settings))]
    return "\n".join(f"{label}: {cents / 100:.2f} {settings.currency}" for label, cents in lines)
