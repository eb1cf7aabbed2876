"""Dates, as a number of days from 1 January 1970."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ddtorch.data.tables.cells import plain_text
from ddtorch.lazy import pd

# Where each order has the year, the month and the day.
_PLACES = {"day_first": (2, 1, 0), "month_first": (2, 0, 1), "year_first": (0, 1, 2)}
_TIME = r"(?:(?:t|,? +)\d\d?:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d\d|\d{4})"
_OF_ANY_ORDER = rf"(\d\d?)[-/.] ?(\d\d?)[-/.] ?({_YEAR})({_TIME})"
_OF_ONE_ORDER = (
    rf"\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?{_TIME}"
    rf"|(?:[a-z]+,? )?(?:{_DAY}[-/ ]?{_MONTH}|{_MONTH}[-/ ]{_DAY}),?[-/ ]?{_YEAR}{_TIME}"
)
_YEAR_AND_MONTH = r"\d{4}-(?:0[1-9]|1[0-2])"
_LAST_SHORT_YEAR = "68"  # of this century, as in strptime


def holds_dates(column: pd.Series, gap_marks: Sequence[str], *, or_months: bool) -> bool:
    """Whether at least half of the cells are written as dates, or as months such as 2024-03."""
    text = plain_text(column, gap_marks).dropna()
    forms = [_OF_ANY_ORDER, _OF_ONE_ORDER, *[_YEAR_AND_MONTH] * or_months]
    return bool(len(text) and text.str.fullmatch("|".join(forms)).mean() >= 0.5)


def _days(text: pd.Series) -> pd.Series:
    moments = pd.to_datetime(text.str.upper(), format="mixed", errors="coerce", utc=True)
    return (moments.dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)


def _in_order(text: pd.Series, order: str) -> pd.Series:
    """The days of the cells like 01/02/24. Left to itself, pandas would swap where that helps."""
    parts = text.str.extract(f"^{_OF_ANY_ORDER}$")
    year, month, day = (parts[place] for place in _PLACES[order])
    century = (year > _LAST_SHORT_YEAR).map({True: "19", False: "20"}).astype("str")
    year = year.mask(year.str.len() == 2, century + year)
    exists = pd.to_datetime(year + "-" + month + "-" + day, format="%Y-%m-%d", errors="coerce")
    return _days(exists.dt.strftime("%Y-%m-%d").astype("str") + parts[3])


def possible_orders(column: pd.Series, gap_marks: Sequence[str]) -> list[str]:
    """The orders of day, month and year that read the most cells.

    There are none if no cell depends on the order.
    """
    text = plain_text(column, gap_marks).drop_duplicates()
    text = text[text.str.fullmatch(_OF_ANY_ORDER)]
    orders = list(_PLACES)[: 3 if text.str.contains(r"^\d\d-").all() else 2]
    readings = {order: _in_order(text, order) for order in orders}
    most = max(days.count() for days in readings.values())
    best = [order for order, days in readings.items() if days.count() == most]
    differ = any(not readings[order].equals(readings[best[0]]) for order in best)
    return best if len(best) == 1 or differ else []


def likely_order(cell: str, decimal: str) -> str:
    """The order to suggest for a date that could have either."""
    return "day_first" if decimal == "," or re.match(r"\s*\d+[-.]", cell) else "month_first"


def as_days(
    column: pd.Series, order: str | None, gap_marks: Sequence[str]
) -> tuple[pd.Series, pd.Series]:
    """The days, with NaN for a gap, and which cells are neither date nor gap.

    Without an `order`, the cells must prove one, or not depend on it.
    """
    text = plain_text(column, gap_marks)
    days = _days(text.where(text.str.fullmatch(f"{_OF_ONE_ORDER}|{_YEAR_AND_MONTH}")))
    orders = [order] if order else possible_orders(column, gap_marks) or ["day_first"]
    if len(orders) == 1:
        days = days.fillna(_in_order(text, orders[0]))
    return days, text.notna() & days.isna()
