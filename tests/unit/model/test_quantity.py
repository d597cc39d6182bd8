from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as clients_reading

from core.model.quantity import format_quantity, parse_quantity

SUFFIXES = ["", "m", "k", "M", "G", "T", "E", "Ki", "Mi", "Gi", "Ti", "e3", "E-2"]


@given(st.integers(-(2**63), 2**63), st.sampled_from([Fraction(1, 10**9), 1, 1024, 1024**3]))
def test_a_quantity_survives_being_written_and_read(number, unit):
    assert parse_quantity(format_quantity(number * unit)) == number * unit


@given(st.decimals(-9999, 9999, places=3), st.sampled_from(SUFFIXES))
def test_quantities_are_read_as_the_kubernetes_client_reads_them(number, suffix):
    assert parse_quantity(f"{number}{suffix}") == Fraction(clients_reading(f"{number}{suffix}"))


def test_what_is_finer_than_a_nano_rounds_away_from_zero():
    assert (parse_quantity("0.1n"), parse_quantity("-0.1n")) == (Fraction(1, 10**9), Fraction(-1, 10**9))


def test_memory_is_written_with_the_largest_exact_suffix():
    assert [format_quantity(n) for n in (0, 1000, 7680 * 1024**2, 2**35)] == ["0", "1000", "7680Mi", "32Gi"]


@pytest.mark.parametrize(
    "text", ["", "Gi", "10GB", "10gi", "1K", "1 Gi", "1\n", "1e99999", "9" * 5000, "٣"], ids=len
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@given(st.from_regex(r"-?[0-9]{1,40}(\.[0-9]{1,40})?e[4-9][0-9]{1,2}", fullmatch=True))
def test_a_huge_quantity_is_written_exactly_and_about_as_briefly_as_it_was_given(text):
    written = format_quantity(parse_quantity(text))
    assert parse_quantity(written) == parse_quantity(text)
    assert len(written) <= len(text) + 1


def test_a_huge_quantity_is_written_with_an_exponent():
    assert [format_quantity(n) for n in (10**999, -(10**30), 2**63)] == ["1e999", "-1e30", "8Ei"]
