"""Reads prices as people type them, and turns them into the whole numbers that a search minimizes."""

import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

MAX_PRICE = 10**9
MAX_DECIMALS = 6

_PLAIN = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
_DECIMAL_COMMA = re.compile(r"[0-9]+,[0-9]+")
_ONE_COMMA_GROUP = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_COMMA_GROUPS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_OTHER_GROUPS = re.compile(
    r"[1-9][0-9]{0,2}(?P<mark>[. '_])[0-9]{3}((?P=mark)[0-9]{3})*(?!(?P=mark))([.,][0-9]+)?"
)


def parse_price(text: str) -> tuple[Decimal, str]:
    """Return the exact amount and its currency sign, if it has one. Raise ValueError with what is wrong."""
    text = unicodedata.normalize("NFKC", text)
    signs = [letter for letter in text if unicodedata.category(letter) == "Sc"]
    number = text.strip().strip("".join(signs[:1])).strip()
    if number.startswith(("-", "\N{MINUS SIGN}")):
        raise ValueError("is negative")
    amount = Decimal(_plain(number))
    if amount >= MAX_PRICE or amount != round(amount, MAX_DECIMALS):
        raise ValueError(f"must be below {MAX_PRICE:,}, with at most {MAX_DECIMALS} decimals")
    return amount, "".join(signs)


def _plain(number: str) -> str:
    if _PLAIN.fullmatch(number):
        return number
    if _ONE_COMMA_GROUP.fullmatch(number):
        raise ValueError(f"could mean {number.replace(',', '')} or {number.replace(',', '.')}")
    if _COMMA_GROUPS.fullmatch(number):
        return number.replace(",", "")
    if _DECIMAL_COMMA.fullmatch(number):
        return number.replace(",", ".")
    if grouped := _OTHER_GROUPS.fullmatch(number):
        return number.replace(grouped["mark"], "").replace(",", ".")
    raise ValueError("is not an amount")


def price_unit(prices: Mapping[str, Decimal]) -> Decimal:
    """Return the largest amount of which every price is a whole multiple."""
    smallest = Decimal(1).scaleb(-MAX_DECIMALS)
    return smallest * (math.gcd(*(int(price / smallest) for price in prices.values())) or 1)
