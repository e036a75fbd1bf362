from decimal import Decimal

from shop.discount import discounted


def test_a_code_takes_a_tenth_off() -> None:
    assert discounted(Decimal(20), "SPRING") == 18
