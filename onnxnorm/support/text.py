"""Names and numbers, made fit to show."""

import math


def printable(text: object) -> str:
    """Spells out control characters, with which a name in a model could drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def significant(number: float) -> str:
    """Three significant digits, or more for a large number, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(number))) if number else 0
    return f"{number:,.{max(decimals, 0)}f}"


def in_bytes(size: float) -> str:
    power = sum(size >= 999.5 * 1000**each for each in range(3))
    return f"{significant(size / 1000**power)} {'kMG'[power - 1]}B" if power else f"{size:.0f} bytes"
