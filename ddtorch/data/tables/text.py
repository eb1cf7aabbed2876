"""Reading delimited text: CSV, TSV, and columns that spaces set apart."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_high

from ddtorch.data.tables.cells import decimal_mark, folded
from ddtorch.data.tables.layout import HEAD_ROWS, Hints, Sheet, find_header, tidied
from ddtorch.errors import InputError
from ddtorch.lazy import pd
from ddtorch.settings import require

MAX_COLUMNS = 100_000
_SPACES = " "  # as a separator: any run of spaces and tabs
# The dialect sniffer's time grows with the square of a line's length, so it sees only a corner.
_SNIFFED_LINES, _SNIFFED_LENGTH = 30, 600
_SPACED_NUMBERS = re.compile(r"\d(\.\d* +| {2,})[-+.]?\d")


def decoded(content: bytes, encodings: Sequence[str]) -> str:
    """The text under its byte-order mark, or else under the first of `encodings` that fits."""
    from bs4 import UnicodeDammit

    require(content, "it is empty")
    allowed = [codecs.lookup(name).name for name in encodings]
    text = UnicodeDammit(content, user_encodings=allowed)
    require(
        text.original_encoding in (*allowed, text.detector.sniffed_encoding)
        and not text.contains_replacement_characters,
        f"it is not in {' or '.join(encodings)}. Save it as UTF-8, or set data.encoding",
    )
    return text.unicode_markup or ""


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == _SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _separator(lines: list[str], hints: Hints) -> str:
    import clevercsv

    only_name = [folded(lines[0].strip('"\n'))] == [folded(name) for name in hints.names]
    if only_name and hints.usual_decimal:
        return "\t"  # the one input of a fitted model: commas and spaces lie within its cells
    corner = "\n".join(line[:_SNIFFED_LENGTH].rstrip("\n") for line in lines)
    dialect = clevercsv.Detector().detect(corner, delimiters=[",", ";", "\t", "|"])
    separator = dialect.delimiter if dialect else ""
    body = lines[len(lines) // 2 :]
    if not separator or not any(separator in line for line in body):
        widths = {len(row) for row in _records(body, _SPACES)}
        return _SPACES if min(widths) > 1 else separator or ","
    mixed = separator == "\t" and all(_SPACED_NUMBERS.search(line) for line in body)
    return _SPACES if mixed and len(set(map(len, _records(body, _SPACES)))) == 1 else separator


def _refuse_open_quote(lines: Iterable[str], separator: str, width: int) -> None:
    """Refuse a quoted cell that swallows whole rows. One that only has line breaks is fine."""
    spanned: list[str] = []
    start = 1

    def noted() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line
        spanned.append("")  # the reader asks for more only while a quote is open

    try:
        for _ in _records(noted(), separator):
            full = [
                len(line.split(None if separator == _SPACES else separator)) >= width
                for line in spanned
                if line.strip()
            ]
            if not spanned[-1] or (len(full) > 1 and all(full)):
                break
            start += len(spanned)
            spanned.clear()
        else:
            return
    except csv.Error:
        pass  # the cell outgrew the reader's limit
    raise InputError(f'a quote (") in line {start} is not closed on that line. Close or delete it')


def read_delimited(content: bytes, hints: Hints) -> Sheet:
    """Find the separator, the header and the decimal mark, and let pandas parse the rest."""
    # As UTF-8 bytes, which the parser reads directly; a text buffer takes four times the memory.
    content = re.sub(rb"\r\n?", b"\n", decoded(content, hints.encodings).encode())
    require(
        b"\0" not in content,
        "it holds a NUL byte, so it is not a text table, or is UTF-16 and needs "
        "data.encoding=utf-16-le",
    )

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8")

    sample = list(islice(filter(str.strip, lines()), _SNIFFED_LINES))
    require(sample, "it is empty")
    separator = _separator(sample, hints)
    if b'"' in content and any(line.count('"') % 2 for line in lines()):
        widths = [len(next(_records([line], separator))) for line in sample]
        _refuse_open_quote(lines(), separator, max(median_high(widths), 2))
    head = list(islice(_records(lines(), separator), HEAD_ROWS))
    if separator == _SPACES:  # numpy.savetxt puts a # before its header
        head = [
            row[1:] if row[:1] == ["#"] and len(row) == len(head[-1]) + 1 else row for row in head
        ]
    first, has_header = find_header(head, hints)
    header, start = head[first] if has_header else None, first + has_header
    require(len(head) > start, "it has no rows under the header")
    mark = hints.decimal or decimal_mark(
        (cell for row in head[start:] for cell in row[:HEAD_ROWS]),
        suspect_points=separator == ";",
        if_in_doubt=hints.usual_decimal,
    )
    width = max(map(len, head[first:]))
    require(width <= MAX_COLUMNS, f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    spelled = set(map(folded, hints.categories))
    names = header or [str(position) for position in range(width)]
    # With R's row names the header starts one column late.
    shift = int(width == len(names) + 1 and any(len(r) == width and r[-1] for r in head[start:]))
    frame = pd.read_csv(
        io.BytesIO(content),
        sep=r"\s+" if separator == _SPACES else separator,
        header=None,
        names=range(width),
        dtype={j + shift: "str" for j, name in enumerate(names) if folded(name) in spelled},
        skiprows=start,
        decimal=mark,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    frame.index += start + 1
    return tidied(frame, header, mark)
