"""A size is an integer times a product of symbols. Static sizes are plain integers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True, eq=False)
class Symbol:
    """An integer that is known only at run time. Costs assume that it is `nominal`."""

    age: int
    name: str
    nominal: int


@dataclass(frozen=True, slots=True)
class Product:
    """A size with at least one symbol. Symbols are sorted by age, so equal products compare equal."""

    factor: int
    symbols: tuple[Symbol, ...]

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return _size(self.factor * other, self.symbols)
        symbols = sorted(self.symbols + other.symbols, key=lambda symbol: symbol.age)
        return Product(self.factor * other.factor, tuple(symbols))

    __rmul__ = __mul__

    def __str__(self) -> str:
        factor = [] if self.factor == 1 else [str(self.factor)]
        return "*".join(factor + [symbol.name for symbol in self.symbols])


Size: TypeAlias = int | Product
Shape: TypeAlias = tuple[Size, ...]


def _size(factor: int, symbols: tuple[Symbol, ...]) -> Size:
    return Product(factor, symbols) if factor and symbols else factor


def factors(size: Size) -> tuple[int, tuple[Symbol, ...]]:
    return (size, ()) if isinstance(size, int) else (size.factor, size.symbols)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor` if that is a whole number for every value of the symbols."""
    if isinstance(size, int):
        return size // divisor if isinstance(divisor, int) and divisor and size % divisor == 0 else None
    factor, symbols = factors(divisor)
    if not factor or size.factor % factor:
        return None
    rest = list(size.symbols)
    for symbol in symbols:
        if symbol not in rest:
            return None
        rest.remove(symbol)
    return _size(size.factor // factor, tuple(rest))


def divide(size: Size, divisor: Size) -> Size:
    """`quotient` for callers that know it to exist."""
    result = quotient(size, divisor)
    assert result is not None, f"{divisor} does not divide {size}"
    return result


def gcd(*sizes: Size) -> Size:
    common: Size = 0
    for size in sizes:
        if common == 0 or size == 0:
            common = common or size
            continue
        factor, symbols = factors(size)
        shared: Size = 1
        for symbol in symbols:
            if quotient(common, wider := shared * Product(1, (symbol,))) is not None:
                shared = wider
        common = shared * math.gcd(factor, factors(common)[0])
    return common


def nominal(size: Size) -> int:
    if isinstance(size, int):
        return size
    return size.factor * math.prod(symbol.nominal for symbol in size.symbols)


def strides(shape: Shape) -> list[Size]:
    """Row-major strides."""
    result: list[Size] = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        result[axis - 1] = result[axis] * shape[axis]
    return result
