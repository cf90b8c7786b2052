"""The user's own sheet: a CSV or TSV file with the columns path, domain and label, and perhaps split and group."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from itertools import islice
from pathlib import Path

from dgbench.data.flaw import Flaw
from dgbench.data.own import cells
from dgbench.data.own.layout import SPLIT_NAMES, Layout, Placed, side_by_side
from dgbench.dataset import ImageFile
from dgbench.errors import UserError
from dgbench.plumbing.files import read_text
from dgbench.plumbing.names import fold, fold_domain
from dgbench.plumbing.words import count, some

MAX_ROWS = 5_000_000
MAX_BYTES = 2_000_000_000

_REQUIRED = ("path", "domain", "label")
_COLUMNS = (*_REQUIRED, "split", "group")
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def read_sheet(sheet: Path, only_paths: bool = False) -> Layout:
    """With `only_paths` a domain or a label may be missing, and is then empty."""
    text, folder, required = _text(sheet), sheet.parent, _REQUIRED[:1] if only_paths else _REQUIRED
    above, delimiter, header = _header(sheet, text, required)
    # Millions of rows repeat a few names, which are worked out and stored once.
    as_label, as_split, as_group, as_domain = cache(fold), cache(cells.plain), cache(cells.group), cache(fold_domain)
    files: dict[str, list[ImageFile]] = defaultdict(list)
    seen: dict[str, set[ImageFile]] = defaultdict(set)
    labels: dict[str, set[str]] = defaultdict(set)
    repeats, repeated = 0, set()
    for line, (path, domain, label, split, group) in _rows(sheet, text, above, delimiter, header, required):
        if as_split(split) and as_split(split) not in SPLIT_NAMES:
            raise UserError(f"{sheet}, line {line}: the split is '{split}'. Write train, val, test or nothing.")
        file = ImageFile(
            _locate(path, folder), as_label(label), SPLIT_NAMES.get(as_split(split)), as_group(group) or None
        )
        if file in (known := seen[as_domain(domain)]):
            repeats += 1
            repeated.add(path)
        else:
            known.add(file)
            files[domain].append(file)
            labels[as_domain(domain)].add(label)
    if not files:
        raise UserError(f"{sheet} has a header but no rows. Add one for each image.")
    if not any(os.path.lexists(file.path) for own in files.values() for file in own):
        raise UserError(
            f"None of the images in {sheet} exists, {file.path} for one. "
            "Write their paths relative to the sheet's folder, or move the sheet."
        )
    flaws: list[Placed] = [(flaw, labels.keys()) for flaw in _unread_columns(header)]
    if not only_paths:
        flaws += _doubtful_names("domain", {domain: [domain] for domain in files})
        flaws += _doubtful_names("label", labels)
    flaws += side_by_side("class", ((names, domain) for domain, names in labels.items()))
    if repeats:
        flaws.append((Flaw(f"Left out {count(repeats, 'repeated row')} of {sheet.name}", some(repeated)), ()))
    return Layout.of(_with_equal_groups_joined(files).items(), flaws)


def _with_equal_groups_joined(files: dict[str, list[ImageFile]]) -> dict[str, list[ImageFile]]:
    """A group's name is part of a fingerprint, so it changes only where the sheet has its number in two forms."""
    groups = {file.group for own in files.values() for file in own if file.group}
    joined = {name: first for first, *others in cells.equal_numbers(groups, whole=True) for name in others}
    return {
        domain: [replace(file, group=joined[file.group]) if file.group in joined else file for file in own]
        for domain, own in files.items()
    }


def _doubtful_names(column: str, by_domain: Mapping[str, Collection[str]]) -> Iterator[Placed]:
    """Domains and labels stay as they are written, since `NA` may be North America and `007` a film."""
    names = {name for own in by_domain.values() for name in own}
    kind = "class" if column == "label" else column

    def having(doubtful: Collection[str]) -> list[str]:
        return [domain for domain, own in by_domain.items() if any(fold(name) in doubtful for name in own)]

    if placeholders := {name for name in names if not cells.plain(name)}:
        fact = f"The column {column} has {some(placeholders)}, which may mark a missing value but is read as a {kind}"
        advice = f"If the {column} is not known, delete those rows."
        yield Flaw(fact, advice=advice), having(set(map(fold, placeholders)))
    if sets := cells.equal_numbers(map(fold, names)):
        fact = f"The column {column} has one number in several forms, each read as a {kind}"
        flaw = Flaw(fact, some(" and ".join(forms[:3]) for forms in sets), "If they are one, write them alike.")
        yield flaw, having({name for forms in sets for name in forms})


def _unread_columns(header: list[str]) -> Iterator[Flaw]:
    for column, written in _near_misses(header).items():
        yield Flaw(f"The column '{written}' is not read", advice=f"If it is the {column}, rename it '{column}'.")


def _near_misses(header: list[str]) -> dict[str, str]:
    """For each column that the sheet lacks, the unread one that may be meant as it: `groups`, `gruop` or `group_id`."""
    unread = {re.sub(r"[ _.-]?(id|name|no|number)s?$", "", name): name for name in header if name not in _COLUMNS}
    close = {column: get_close_matches(column, unread, 1, 0.8) for column in _COLUMNS if column not in header}
    return {column: unread[found[0]] for column, found in close.items() if found}


def _text(sheet: Path) -> str:
    if sheet.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{sheet} is a workbook. Save its sheet as CSV, and pass that.")
    if sheet.suffix.lower() in _ARCHIVES:
        raise UserError(f"{sheet} is an archive. Unpack it, and pass the folder.")
    if sheet.stat().st_size > MAX_BYTES:
        raise UserError(f"{sheet} is larger than the limit of {MAX_BYTES / 10**9:g} GB. Remove rows or unused columns.")
    return read_text(sheet)


def _rows(
    sheet: Path, text: str, above: int, delimiter: str, header: list[str], required: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each image's line number, and its cells in the order of `_COLUMNS`."""
    positions = [header.index(name) if name in header else None for name in _COLUMNS]
    for number, (line, record) in enumerate(_records(sheet, text, above, delimiter), 1):
        if number > MAX_ROWS:
            raise UserError(f"{sheet} has more than the limit of {MAX_ROWS:,} rows. Use a sample of them.")
        row = [record[at].replace("\0", "").strip() if at is not None and at < len(record) else "" for at in positions]
        if _column(row[0]) == required[0] and tuple(map(_column, row[: len(required)])) == required:
            continue  # the header of another sheet, joined to this one
        if "".join(record[len(header) :]).strip():
            raise UserError(
                f"{sheet}, line {line}: there are {len(record)} cells, but the header has {len(header)}. "
                f"Put quotes around a value that contains {delimiter!r}."
            )
        if not all(row[: len(required)]):
            empty = [name for name, cell in zip(required, row, strict=False) if not cell]
            raise UserError(f"{sheet}, line {line}: there is no {' or '.join(empty)}. Fill in or delete the row.")
        yield line, row


def _records(sheet: Path, text: str, above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header that are not empty, with the line that each starts on."""
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(islice(_lines(text), above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for record in reader:
            if "".join(record).strip():
                yield line, record
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{sheet}, line {line}: the row cannot be read ({error}). Check its quotes.") from None


def _header(sheet: Path, text: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the required columns: its number, its delimiter and its columns."""
    nearest: list[str] = []
    for number, line in enumerate(islice(_lines(text), _LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                names = [_column(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                if not _missing(names, required):
                    if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                        raise UserError(f"{sheet} has more than one column '{twice[0]}'. Rename or delete the others.")
                    return number, delimiter, names
                nearest = min(nearest, names, key=lambda names: len(_missing(names, _REQUIRED)))
    if nearest:
        lacking = " or ".join(map(repr, _missing(nearest, required)))
        problem = f"has no column {lacking}, only {some(filter(None, nearest), 12)}"
    else:
        problem = "has no header that can be read"
    hints = "".join(f" Rename '{written}' to '{column}'." for column, written in _near_misses(nearest).items())
    columns = "columns path, domain and label" if len(required) > 1 else "column path, and perhaps label"
    raise UserError(f"{sheet} {problem}. A sheet is a CSV or TSV file with the {columns}.{hints}")


def _lines(text: str) -> Iterator[str]:
    # Not splitlines, which also breaks at characters that may stand inside a cell, nor StringIO, which copies.
    return (line[0] for line in _LINE.finditer(text))


def _column(cell: str) -> str:
    return cell.lstrip("\ufeff#").strip().casefold()


def _missing(names: list[str], required: Sequence[str]) -> list[str]:
    return [name for name in required if name not in names]


def _locate(written: str, folder: Path) -> Path:
    written = written.replace("\\", "/")
    if written.isascii():
        return folder / written
    # An accent may be composed in the sheet and decomposed on a disk that macOS wrote, or the other way round.
    forms = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
    paths = [folder / os.fsdecode(form.encode()) for form in forms]  # names are UTF-8 even where the locale is not
    return next(filter(os.path.lexists, paths), paths[0])
