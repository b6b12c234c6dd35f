"""The CSV files that list scenes and pairs."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

from rsdehaze.errors import SourceError

MOST_BYTES = 16 * 2**20


def read_table(path: Path, *needed: str) -> list[dict[str, str]]:
    """Rows by lower-case column name. The header is the first line that names the `needed` columns."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SourceError(f"{path} is larger than the {MOST_BYTES >> 20} MiB that a table may take")
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        for delimiter in ",;\t":  # spreadsheets choose by locale
            rows = (
                [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            )
            for row in rows:
                header = [cell.lower() for cell in row]
                if set(needed) <= set(header):
                    return [dict(zip(header, row + [""] * len(header), strict=False)) for row in rows if any(row)]
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, csv.Error) as error:
        raise SourceError(f"cannot read {path} as CSV in UTF-8: {error}") from None
    raise SourceError(f"{path} needs a header line with the columns {' and '.join(needed)}")


@dataclass(frozen=True)
class Pair:
    hazy: Path
    clear: Path
    columns: dict[str, str]
    """The whole row, for optional columns such as `place` and `level`."""


def read_pairs(path: Path) -> list[Pair]:
    """A CSV with the columns `hazy` and `clear`, which name files relative to it."""
    pairs = []
    for row in read_table(path, "hazy", "clear"):
        hazy, clear = (path.parent / row[column].replace("\\", "/") for column in ("hazy", "clear"))
        for column, file in (("hazy", hazy), ("clear", clear)):
            if not row[column] or not os.path.exists(file):  # noqa: PTH110  (unlike Path, never raises)
                raise SourceError(f"{path} names a {column} file {row[column]!r} that does not exist")
        pairs.append(Pair(hazy, clear, row))
    if not pairs:
        raise SourceError(f"{path} lists no pairs")
    return pairs
