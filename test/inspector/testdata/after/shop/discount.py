from decimal import Decimal

RATES = {"SPRING": Decimal("0.10")}


def discounted(amount: Decimal, code: str) -> Decimal:
    return amount * (1 - RATES.get(code, 0))
