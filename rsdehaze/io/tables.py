"""The CSV files that list scenes and pairs."""

import csv
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsdehaze.errors import SourceError

MAX_BYTES = 16 * 2**20
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(path: Path, *needed: str) -> list[dict[str, str]]:
    """Rows by lower-case column name. The header is the first line that names the `needed` columns."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SourceError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a table may take")
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        for delimiter in ",;\t":  # spreadsheets choose by locale
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                header = [cell.strip().lower() for cell in row]
                if set(needed) <= set(header):
                    return _rows(path, lines, reader.line_num, header, delimiter)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise SourceError(f"cannot read {path} as CSV in UTF-8: {error}") from error
    raise SourceError(f"{path} needs a header line with the columns {' and '.join(needed)}")


def _rows(path: Path, lines: list[str], skipped: int, header: list[str], delimiter: str) -> list[dict[str, str]]:
    if repeated := [name for name, times in Counter(header).items() if name and times > 1]:
        raise SourceError(f"{path} has two columns named {repeated[0]}")
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    for cells in reader:
        line, row = skipped + reader.line_num, [cell.strip() for cell in cells]
        if any(row[len(header) :]):
            raise SourceError(f"line {line} of {path} has more cells than the header; quote text with a {delimiter!r}")
        if any(row):
            rows.append(dict(zip(header, row + [""] * len(header), strict=False)))
    return rows


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        for row in rows:
            formulas = {name for name, cell in row.items() if isinstance(cell, str) and cell.startswith(FORMULA_STARTS)}
            writer.writerow({name: f"'{cell}" if name in formulas else cell for name, cell in row.items()})


@dataclass(frozen=True)
class Pair:
    hazy: Path
    clear: Path
    columns: dict[str, str]
    """The whole row, for optional columns such as `place` and `level`."""
    guide: Path | None = None
    radar: Path | None = None


def read_pairs(path: Path) -> list[Pair]:
    """A CSV with the columns `hazy`, `clear` and perhaps `guide` and `radar`, which name files relative to it."""
    pairs: dict[tuple[Path, Path], Pair] = {}
    for row in read_table(path, "hazy", "clear"):
        hazy, clear = (_listed(path, row, column) for column in ("hazy", "clear"))
        guide = _listed(path, row, "guide") if row.get("guide") else None
        if guide and guide.samefile(clear):
            raise SourceError(f"{path} names {row['clear']} as both the truth and the guide, which is circular")
        if (hazy, clear) in pairs:
            raise SourceError(f"{path} lists {row['hazy']} with {row['clear']} twice; remove one of the rows")
        pairs[hazy, clear] = Pair(hazy, clear, row, guide, _listed(path, row, "radar") if row.get("radar") else None)
    if not pairs:
        raise SourceError(f"{path} lists no pairs")
    return list(pairs.values())


def _listed(table: Path, row: dict[str, str], column: str) -> Path:
    file = table.parent / row[column].replace("\\", "/")
    if not row[column] or not os.path.exists(file):  # noqa: PTH110  (unlike Path, never raises)
        raise SourceError(f"{table} names a {column} file {row[column]!r} that does not exist")
    return file
