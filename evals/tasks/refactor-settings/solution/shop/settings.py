from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    currency: str = "EUR"
    tax_percent: int = 19
    free_shipping_from: int = 5000
