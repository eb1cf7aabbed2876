"""Reading a user's file into named columns, with each format's own library."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ddtorch.data.tables.cells import decimal_mark, folded
from ddtorch.data.tables.layout import HEAD_ROWS, Hints, Sheet, find_header, tidied
from ddtorch.data.tables.text import decoded, read_delimited
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

MAX_BYTES = 2 * 2**30
_COMPRESSED: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_UNREAD = (".pkl", ".pickle", ".zip", ".json", ".jsonl", ".tar", ".mat", ".rds", ".h5")
# Its files have no suffix of their own. A line is a label and then index:value pairs.
_LIBSVM = re.compile(rb"(#.*\n|[-+\d.]*[ \r]*\n)*[-+\d.eE]+[ \t]+(qid:\d+ +)?\d+:[-+\d.eE]+\s")


def _check_size(size: int, form: str = "") -> None:
    require(size <= MAX_BYTES, f"it holds {size / 2**30:.1f} GB{form}, and the limit is 2 GB")


def _named(frame: pd.DataFrame, hints: Hints, *, has_header: bool = True) -> Sheet:
    """The sheet of a format that keeps its column names apart from its cells."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return _with_decimal(tidied(frame, list(frame.columns) if has_header else None), hints)


def _with_decimal(sheet: Sheet, hints: Hints) -> Sheet:
    text = sheet.frame.head(HEAD_ROWS).select_dtypes(exclude="number").to_numpy().ravel()
    mark = hints.decimal or decimal_mark(text, if_in_doubt=hints.usual_decimal)
    return replace(sheet, decimal=mark)


def _workbook(content: bytes, hints: Hints) -> Sheet:
    from python_calamine import CalamineError

    try:
        book = pd.ExcelFile(io.BytesIO(content), engine="calamine")
    except CalamineError as error:
        raise InputError(f"it is not a workbook ({error})") from error
    with book:
        wanted = hints.sheet
        tabs = [tab for tab in book.sheet_names if wanted is None or folded(tab) == folded(wanted)]
        require(tabs, f"data.sheet={wanted} is not among its sheets {book.sheet_names}")
        options = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
        grids = {tab: pd.read_excel(book, tab, **options) for tab in tabs}
    names = set(map(folded, hints.names))
    filled = [tab for tab, grid in grids.items() if grid.size]
    holding = [
        tab
        for tab in filled
        if names.intersection(map(folded, grids[tab].head(HEAD_ROWS).to_numpy().ravel()))
    ] or filled
    holding = [tab for tab in holding if folded(tab) == folded(hints.usual_sheet)] or holding
    require(holding, "it is empty")
    require(len(holding) == 1, f"it has the sheets {holding}. Choose one with data.sheet")
    grid = grids[holding[0]]
    first, has_header = find_header(grid.head(HEAD_ROWS).to_numpy().tolist(), hints)
    frame = grid.iloc[first + has_header :].infer_objects()
    frame.index += 1
    return _with_decimal(tidied(frame, list(grid.iloc[first]) if has_header else None), hints)


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame as plain columns.

    A named index holds data and becomes a column, while a nameless one only labels the rows. A
    column X of equally long lists, such as embeddings, becomes X[0], X[1], ….
    """
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    for name in frame.columns[(frame.dtypes == "object") & ~frame.columns.duplicated(False)]:
        cells = frame[name]
        if cells.map(pd.api.types.is_scalar).all():
            continue
        lengths = set(
            cells.map(lambda cell: len(cell) if isinstance(cell, list | np.ndarray) else 0)
        )
        if len(lengths) == 1 and lengths != {0}:
            parts = pd.DataFrame(np.vstack(cells.tolist())).add_prefix(f"{name}[").add_suffix("]")
            frame = pd.concat([frame.drop(columns=name), parts], axis=1)
        else:
            frame[name] = cells.map(str)
    return frame


def _parquet(content: bytes, hints: Hints) -> Sheet:
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(io.BytesIO(content))
    _check_size(8 * about.num_rows * about.num_columns, " of values")
    return _named(flattened(pd.read_parquet(io.BytesIO(content))), hints)


def _npz(content: bytes, hints: Hints) -> Sheet:
    """Each vector is a column; each matrix X gives the columns X[0], X[1], …."""
    columns = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        for name, values in archive.items():
            require(values.ndim, f"its entry {name!r} is a single value, not a column")
            if values.ndim == 1:
                columns[name] = values
            else:
                flat = values.reshape(len(values), -1)
                columns.update({f"{name}[{j}]": column for j, column in enumerate(flat.T)})
    return _named(pd.DataFrame(columns), hints)


def _npy(content: bytes, hints: Hints) -> Sheet:
    """A matrix is a table with no header; a structured array has its fields for columns."""
    values = np.load(io.BytesIO(content), allow_pickle=False)
    require(values.ndim in (1, 2), f"it has the shape {values.shape}, not rows and columns")
    return _named(pd.DataFrame(values), hints, has_header=bool(values.dtype.names))


def _arff(content: bytes, hints: Hints) -> Sheet:
    from scipy.io import arff

    try:
        records, about = arff.loadarff(io.StringIO(decoded(content, hints.encodings), None))
    except (NotImplementedError, StopIteration, UnicodeError) as error:
        raise InputError(
            "only dense ARFF with numeric, date and ASCII nominal attributes is read. "
            "Save it as CSV"
        ) from error
    frame = pd.DataFrame(records)
    for name, kind in zip(about.names(), about.types(), strict=True):
        if kind == "nominal":
            labels = frame[name].str.decode("ascii")
            frame[name] = labels.mask(labels == "?").astype("category")
    sheet = _named(frame, hints)
    return replace(sheet, usual_target=sheet.frame.columns[-1])


def _libsvm(content: bytes, hints: Hints) -> Sheet:
    """The columns are `label`, and the features under the numbers that the file gives them."""
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    _check_size(8 * features.shape[0] * features.shape[1], " with its zeros")
    first = int(features.indices.min(initial=1) > 0)
    frame = pd.DataFrame(features[:, first:].toarray(), columns=range(first, features.shape[1]))
    frame.insert(0, "label", labels)
    return replace(_named(frame, hints), usual_target="label", is_sparse=True)


_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    ".npz": _npz,
    ".npy": _npy,
    ".arff": _arff,
}


def _content(path: Path) -> tuple[bytes, str]:
    """The file's bytes once decompressed, and the suffix that says what they are."""
    _check_size(path.stat().st_size)
    if opener := _COMPRESSED.get(path.suffix.lower()):
        with opener(path) as file:
            # Measured before it is held, as a small file can unpack to more than the memory.
            file.seek(MAX_BYTES)
            require(not file.read(1), "it unpacks to more than the limit of 2 GB")
            file.seek(0)
            return file.read(), Path(path.stem).suffix.lower()
    return path.read_bytes(), path.suffix.lower()


def read_table(path: Path, hints: Hints) -> Sheet:
    """Read any of the formats. Every failure is an `InputError` that names the file."""
    require(path.is_file(), f"{path} is not a file.")
    try:
        content, suffix = _content(path)
        require(suffix not in _UNREAD, "save it as CSV, Parquet, xlsx, NPZ, ARFF or LIBSVM")
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                _check_size(sum(entry.file_size for entry in archive.infolist()))
        by_content = _libsvm if _LIBSVM.match(content[:4096]) else read_delimited
        return _READERS.get(suffix, by_content)(content, hints)
    except (
        *(OSError, ValueError, LookupError, EOFError, OverflowError),
        *(csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    ) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip().rstrip('.')}.") from error
