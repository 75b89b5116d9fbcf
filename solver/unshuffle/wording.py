"""Quantities as people read them."""


def amount(size: int) -> str:
    scale, unit = next(((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if size >= s), (1, ""))
    return f"{size / scale:.1f} {unit}" if unit else f"{size} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
