"""A shopping cart."""

from dataclasses import dataclass, field
from decimal import Decimal

from shop.discount import discounted


@dataclass
class Item:
    name: str
    price: Decimal
    count: int = 1


@dataclass
class Cart:
    items: list[Item] = field(default_factory=list)

    def add(self, item: Item) -> None:
        self.items.append(item)

    def is_empty(self) -> bool:
        return not self.items

    def total(self, code: str = "") -> Decimal:
        # Rounded once, at the end.
        amounts = [i.price * i.count for i in self.items]
        return round(discounted(sum(amounts), code), 2)
