"""What a single cell means: a name, a category, a number, an amount, or a gap."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.lazy import pd

# These stand for a gap among numbers and in a target. Among an input's categories they are
# categories too: NA may be North America.
GAP_MARKS = ("na", "n/a", "nan", "null", "<na>", "?", "#n/a", "#div/0!", "#value!", "#num!")
_NUMBER = re.compile(r"[-+−]?(\d[\d.,'’ ]*|[.,]\d+)(e[-+]?\d+)?")
_WHOLE_WITH_POINT = re.compile(r"([-+]?\d+)\.0+")
_UNIT = (
    r"%|(?:us|[acr]|nz|hk)?\$|[€£¥₹₩₽₺₪₫฿₱₦₴]|kr\.?|zł|kč"
    r"|usd|eur|gbp|jpy|cny|inr|chf|cad|aud|sek|nok|dkk|pln|brl"
)
_DIGITS = r"[\d.,'’ ]*\d"
# -$5, $-5, 5 € and 5%, and an accountant's ($5), $(5) and (5).
_AMOUNT = rf"[-+(]? ?(?:(?:{_UNIT}) *[-+(]?{_DIGITS}\)?|{_DIGITS}\)? *(?:{_UNIT})\)?)|\({_DIGITS}\)"
QUOTED = r"^['‘](.*)['’]$"


def folded(text: Any) -> str:
    """The form in which names and categories are compared.

    Case and stray spaces do not count, nor does the point in a whole number.

    >>> folded(" New  York"), folded(900.0), folded("007")
    ('new york', '900', '007')
    """
    plain = " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()
    whole = _WHOLE_WITH_POINT.fullmatch(plain)
    return whole[1] if whole else plain


def as_name(cell: Any) -> str:
    """A header cell as a column's name. A workbook holds the name 900 as the number 900.0."""
    if pd.isna(cell):
        return ""
    return folded(cell) if isinstance(cell, float) else " ".join(str(cell).split())


def is_number(text: str) -> bool:
    """Whether folded text is written as a number, under either decimal mark."""
    return _NUMBER.fullmatch(text) is not None


def is_numeric(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "iuf")


def as_text(column: pd.Series, gap_marks: Sequence[str] = ()) -> pd.Series:
    """Folded text, in which empty cells and the folded `gap_marks` are missing."""
    codes, cells = pd.factorize(column.astype(object))
    spellings = [None if (text := folded(cell)) in ("", *gap_marks) else text for cell in cells]
    by_row = np.array([*spellings, None], object)[codes]
    return pd.Series(by_row, column.index, "str", column.name)


def plain_text(column: pd.Series, gap_marks: Sequence[str] = ()) -> pd.Series:
    """Lower-case text without single quotes around it, in which every kind of gap is missing.

    It is not folded, which would take the point in 1.000 for a decimal one.
    """
    text = column.astype(object).astype("str").str.normalize("NFKC").str.strip().str.lower()
    unquoted = text.str.replace(QUOTED, r"\1", regex=True).str.replace("−", "-")
    gaps = ["", *GAP_MARKS, *gap_marks]
    return unquoted.mask(text.isin(gaps) | unquoted.isin(gaps))


def _split_units(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """`plain_text` with its amounts as bare numbers, and each amount's currency or %."""
    is_paired = text.str.count(r"\(") == text.str.count(r"\)")
    amounts = text.where(text.str.fullmatch(_AMOUNT) & is_paired)
    bare = amounts.str.replace(rf" *(?:{_UNIT}) *|\)", "", regex=True).str.replace("(", "-")
    return bare.fillna(text), amounts.str.extract(f"({_UNIT})", expand=False)


def unit_of(column: pd.Series, gap_marks: Sequence[str]) -> str:
    """The commonest currency or % in a column, or "" if it has none."""
    if is_numeric(column):
        return ""
    text = plain_text(column, gap_marks).dropna()
    units = _split_units(text)[1].value_counts()
    is_stray = units.empty or (units.index[0] == "%" and 2 * units.iloc[0] < (text != "0").sum())
    return "" if is_stray else str(units.index[0])


def as_numbers(
    column: pd.Series, decimal: str, gap_marks: Sequence[str] = (), unit: str = ""
) -> tuple[pd.Series, pd.Series]:
    """The float64 values, with NaN for a gap, and which cells are neither number nor gap.

    `decimal` is "." or ",". `gap_marks` are the user's own, beside `GAP_MARKS`. `unit` is the
    column's currency, or %, which stands for hundredths as it does in a spreadsheet.

    >>> as_numbers(pd.Series(["$5,858.00", "($7)", "12"]), ".", unit="$")[0].tolist()
    [5858.0, -7.0, 12.0]
    """
    if is_numeric(column):
        values = column.astype("float64")
        wrong = np.isinf(values)
    else:
        cells = column.astype(object)
        stored = cells.map(lambda cell: type(cell) in (int, float, np.float64)).astype(bool)
        text, units = _split_units(plain_text(cells.mask(stored), gap_marks))
        group = "[, '’]" if decimal == "." else "[. '’]"
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?")
        text = text.mask(grouped, text.str.replace(group, "", regex=True))
        if decimal == ",":
            text = text.str.replace(".", "?").str.replace(",", ".")
        values = pd.to_numeric(text.astype(object).mask(stored, cells), errors="coerce")
        values = values.astype("float64")
        is_foreign = units.notna() & (units != unit) if unit else units == "%"
        if unit == "%" and units.notna().any():  # a bare 5 among them may be 5% or 500%
            is_foreign |= units.isna() & text.notna() & (values != 0)
        values = values.mask(units == "%", values / 100).mask(is_foreign)
        wrong = (text.notna() & values.isna()) | np.isinf(values)
    if gap_marks:
        values = values.mask(values.isin(pd.to_numeric(list(gap_marks), errors="coerce")))
    return values, wrong


def decimal_mark(
    cells: Iterable[Any], *, suspect_points: bool = False, if_in_doubt: str | None = None
) -> str:
    """The mark that the cells prove. 1,234 proves nothing: it may be a thousand and more.

    Amounts have a say only if the plain numbers have none.
    """
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and len(cell) < 64]
    proofs, doubts = {}, {}
    for mark in ".,":
        other = "," if mark == "." else r"\."
        number = re.compile(
            rf"[-+−]?(\d*|\d{{1,3}}([{other}\s']\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        )
        grouped = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        numbers = [text for text in texts if number.fullmatch(text)]
        proofs[mark] = sum(not grouped.fullmatch(text) for text in numbers)
        doubts[mark] = numbers[:1]
    if any(proofs.values()):
        return "," if proofs[","] > proofs["."] else "."
    for text in doubts[","] + (doubts["."] if suspect_points else []):
        if if_in_doubt:
            return if_in_doubt
        raise InputError(
            f"{text!r} may be a decimal or a thousand and more. "
            "Set data.decimal=point or data.decimal=comma"
        )
    if any(doubts.values()):
        return "."
    bare, units = _split_units(plain_text(pd.Series(texts, dtype="str")))
    # Dollars and pounds are written with a point, so $1,234 leaves no doubt.
    amounts = bare[units.notna() & ~(units.isin(["$", "£"]) & bare.str.contains(r",\d{3}$"))]
    if amounts.empty:
        return "."
    return decimal_mark(amounts, suspect_points=suspect_points, if_in_doubt=if_in_doubt)
