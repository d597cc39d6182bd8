from decimal import Decimal

import pytest

from core.planning.purchase.prices import parse_price, price_unit


@pytest.mark.parametrize(
    ("typed", "amount", "currency"),
    [
        ("$3.50", "3.5", "$"),
        ("3,50 €", "3.5", "€"),
        ("0,526", "0.526", ""),
        ("1.200", "1.2", ""),
        ("1,200.50", "1200.5", ""),
        ("1.200,50", "1200.5", ""),
        ("1,200,000", "1200000", ""),
        ("1.200.000", "1200000", ""),
        ("1\N{NO-BREAK SPACE}200,5", "1200.5", ""),
        ("1'200", "1200", ""),
        ("\N{FULLWIDTH DIGIT NINE}", "9", ""),
        ("0", "0", ""),
    ],
)
def test_a_price_is_read_as_it_was_meant(typed, amount, currency):
    assert parse_price(typed) == (Decimal(amount), currency)


@pytest.mark.parametrize(
    "typed", ["1,200", "-1", "$-1", "nan", "inf", "1e3", "", "1.2.3", "0.0000001", "9" * 40]
)
def test_any_other_text_is_refused(typed):
    with pytest.raises(ValueError, match=r"could mean|is negative|is not an amount|must be below"):
        parse_price(typed)


def test_prices_are_whole_multiples_of_their_unit():
    assert price_unit({"a": Decimal("0.75"), "b": Decimal("12.5"), "owned": Decimal(0)}) == Decimal("0.25")
