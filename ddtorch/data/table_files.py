"""Reading a user's file into named columns, indexed by the row numbers that they see."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

MAX_BYTES = 2 * 2**30
_HEAD = 200  # rows inspected for the dialect, the header and the decimal mark
_TOTALS = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b")


def folded(text: Any) -> str:
    """The form in which names and categories are compared: no case, no stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def _header_row(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> int:
    """The first row that holds one of `names` beside other cells, else the first full row."""
    filled = [[folded(c) for c in row if not pd.isna(c) and folded(c)] for row in rows]
    require(any(filled), "it is empty")
    wanted, widest = set(map(folded, names)), max(map(len, filled))
    for number, cells in enumerate(filled):
        if wanted.intersection(cells) and 2 * len(cells) > widest:
            return number
    return next(number for number, cells in enumerate(filled) if len(cells) >= max(1, widest - 1))


def decimal_mark(cells: Sequence[Any], suspect_points: bool = False) -> str:
    """The mark that the cells prove. 1,234 proves nothing: it may be a thousand and more."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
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
        raise InputError(
            f"{text!r} may be a decimal or a thousand and more. "
            "Set data.decimal=point or data.decimal=comma"
        )
    return "."


def _text(
    path: Path, names: Sequence[str], decimal: str | None, encoding: str | None
) -> tuple[pd.DataFrame, str]:
    import charset_normalizer
    import clevercsv

    candidates = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_path(path, cp_isolation=candidates, threshold=1.0).best()
    require(text is not None, "its encoding is unknown. Save it as UTF-8, or set data.encoding")
    # As UTF-8 bytes, which the parser reads directly; a text buffer takes four times the memory.
    content = io.BytesIO(re.sub(rb"\r\n?", b"\n", str(text).encode()))
    del text
    stream = io.TextIOWrapper(content, "utf-8")
    lines = [line for line in islice(stream, 30) if line.strip()]
    require(b"\0" not in content.getvalue(), "it holds a NUL byte, so it is not a text table")
    dialect = clevercsv.Detector().detect("".join(lines), delimiters=[",", ";", "\t", "|"])
    separator = dialect.delimiter if dialect and dialect.delimiter else ","
    stream.seek(0)
    head = list(islice(csv.reader(stream, delimiter=separator, skipinitialspace=True), _HEAD))
    header = _header_row(head, names)
    cells = [cell for row in head[header + 1 :] for cell in row[:200]]
    mark = decimal or decimal_mark(cells, suspect_points=separator == ";")
    content.seek(0)
    width = max(map(len, head[header:]))
    frame = pd.read_csv(
        content,
        sep=separator,
        header=None,
        names=range(width),
        skiprows=header + 1,
        decimal=mark,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    frame.index += header + 2
    frame.columns = [*head[header], *[""] * (width - len(head[header]))]
    return frame, mark


def _workbook(path: Path, names: Sequence[str], sheet: str | None) -> pd.DataFrame:
    with pd.ExcelFile(path) as book:
        tabs = [tab for tab in book.sheet_names if sheet is None or folded(tab) == folded(sheet)]
        require(tabs, f"data.sheet={sheet} is not among its sheets {book.sheet_names}")
        grids = {
            tab: pd.read_excel(book, tab, header=None, keep_default_na=False, na_values=[""])
            for tab in tabs
        }
    wanted = set(map(folded, names))
    holding = [
        tab
        for tab, grid in grids.items()
        if wanted.intersection(map(folded, grid.head(_HEAD).to_numpy().ravel()))
    ]
    require(len(holding) <= 1, f"the sheets {holding} all fit. Choose one with data.sheet")
    grid = grids[(holding or tabs)[0]]
    header = _header_row(grid.head(_HEAD).to_numpy().tolist(), names)
    frame = grid.iloc[header + 1 :].infer_objects()
    frame.index += 1
    frame.columns = ["" if pd.isna(name) else name for name in grid.iloc[header]]
    return frame


def _archive(path: Path) -> pd.DataFrame:
    """Each vector is a column; each matrix X gives the columns X[0], X[1], …."""
    columns = {}
    with np.load(path, allow_pickle=False) as archive:
        for name, values in archive.items():
            require(values.ndim, f"its entry {name!r} is a single value, not a column")
            if values.ndim == 1:
                columns[name] = values
            else:
                flat = values.reshape(len(values), -1)
                columns.update({f"{name}[{j}]": column for j, column in enumerate(flat.T)})
    return pd.DataFrame(columns)


def _tidied(frame: pd.DataFrame) -> pd.DataFrame:
    """Without empty rows, and without nameless columns that are empty or only count the rows."""
    frame = frame.dropna(how="all")
    require(len(frame), "it has no rows under the header")
    names, kept = [" ".join(str(name).split()) for name in frame.columns], []
    for position, name in enumerate(names):
        column = frame.iloc[:, position]
        if name:
            kept.append(position)
        elif column.notna().any():
            counts = pd.api.types.is_numeric_dtype(column) and (column.diff()[1:] == 1).all()
            require(
                counts,
                f"column {position + 1} has no name, but a value in row "
                f"{column.first_valid_index()}. Name or delete it, or quote separators in cells",
            )
    frame = frame.iloc[:, kept].set_axis([names[position] for position in kept], axis=1)
    repeated = frame.columns[frame.columns.map(folded).duplicated()]
    require(repeated.empty, f"two columns are called {', '.join(map(repr, repeated[:1]))}")
    for name, cell in frame.iloc[-1].items():
        if isinstance(cell, str) and _TOTALS.match(folded(cell)):
            require(
                (frame[name] == cell).sum() > 1,
                f"its last row, {frame.index[-1]}, is a summary ({cell!r}). Delete it",
            )
    return frame


def read_table(
    path: Path,
    names: Sequence[str],
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> tuple[pd.DataFrame, str]:
    """The table whose header holds one of `names`, and the decimal mark of its text cells."""
    require(path.is_file(), f"{path} is not a file.")
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_BYTES, f"it holds {size / 2**30:.1f} GB, and the limit is 2 GB")
        suffix = path.suffix.lower()
        require(
            suffix not in (".xls", ".ods", ".pkl", ".pickle", ".npy", ".gz", ".zip", ".json"),
            "save it as CSV, TSV, Parquet, xlsx or NPZ",
        )
        if suffix in (".xlsx", ".xlsm"):
            frame = _workbook(path, names, sheet)
        elif suffix in (".parquet", ".pq", ".npz"):
            frame = _archive(path) if suffix == ".npz" else pd.read_parquet(path)
            frame.index = pd.RangeIndex(1, len(frame) + 1)
        else:
            frame, decimal = _text(path, names, decimal, encoding)
        return _tidied(frame), decimal or decimal_mark(
            frame.head(_HEAD).to_numpy().ravel().tolist()
        )
    except (OSError, ValueError, LookupError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip().rstrip('.')}.") from error
