from shop import pricing, settings


def receipt(prices: list[int]) -> str:
    lines = [("Shipping", pricing.shipping(sum(prices))), ("Total", pricing.total(prices))]
    return "\n".join(f"{label}: {cents / 100:.2f} {settings.CURRENCY}" for label, cents in lines)
