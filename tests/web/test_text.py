import pytest

from fieldfit._web.page import abridged, percent, shortened


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (0, "0.0%"),
        (1e-6, "<0.1%"),
        (0.256, "25.6%"),
        (0.99999, ">99.9%"),
        (1, "100.0%"),
        (None, "–"),
    ],
)
def test_rounding_keeps_some_apart_from_none_and_all(share, text):
    assert percent(share) == text


@pytest.mark.parametrize(
    ("count", "text"), [(9999, "9999"), (12_345, "12.3k"), (999_999, "1M"), (2 * 10**9, "2G")]
)
def test_counts_fit_a_cell(count, text):
    assert abridged(count) == text


def test_long_names_keep_both_ends():
    assert shortened("line-b/camera-1/0042.png", 17) == "line-b/c…0042.png"
