"""Read a table of labels and texts as spreadsheets and data sets really write it.

Nothing is guessed silently: a table that can be read in two ways raises InputError, naming the line
and the option that resolves it.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
lazy from difflib import get_close_matches

lazy from bs4.dammit import UnicodeDammit

from mailfilter.core.errors import InputError
from mailfilter.mail.sources.formats import COMPRESSED_FORMATS, HEAD_BYTES, Format, detect_format

MAX_TABLE_BYTES = 1 << 30

_SEPARATORS = "\t,;|"
_WORD_LABELS = dict.fromkeys(("spam", "junk"), True) | dict.fromkeys(("ham", "not spam", "not_spam", "nonspam"), False)
_BOOLEAN_LABELS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
_TEXT_HEADING = re.compile(r"(?:e?-?mail|message|sms)?[ _]?(?:text|body|content|message|sms|subject)|v2")
_HAM_HEADING = re.compile(r"(?:is[ _]?)?(?:ham|legit\w*|good|not[ _]?spam)")
_UNNAMED_HEADING = re.compile(r"(?:unnamed: \d+)?")
_METADATA_HEADING = re.compile(
    r"(?:\w+[ _-])?(?:id|uid|uuid|guid|hash|date|time|timestamp|datetime|file|filename|path|sender|from|to)"
)
# Numbers, dates and times in any notation, and hexadecimal identifiers.
_METADATA_VALUE = (
    r"(?:[\W_]*+|[0-9a-f-]{16,}|(?=.*\d)(?:[\d\W_]|[ap]m|utc|gmt|t(?=\d)|z"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\b){1,60})"
)
_CONTAINER_FORMATS = COMPRESSED_FORMATS | {Format.ZIP, Format.TAR, Format.OUTLOOK_MSG, Format.OTHER_ARCHIVE}
_SAMPLE_CHARS = 100_000
_SEPARATOR_SAMPLE_ROWS = 20  # a later text may quote a whole table with another separator


@dataclass(frozen=True)
class TableOptions:
    label_column: str | None = None  # a heading, or a number from 1
    text_column: str | None = None
    spam_label: str | None = None
    encoding: str | None = None


class Row(NamedTuple):
    is_spam: bool
    text: str


class _Record(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def get_key(self, column: int) -> str:
        return self.get_cell(column).strip().strip("\"'\ufeff").lower()


def read_table(path: str, options: TableOptions) -> list[Row]:
    try:
        return _TableParser(_read_text(Path(path), options.encoding), options).parse_rows()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_text(path: Path, encoding: str | None) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"larger than {MAX_TABLE_BYTES >> 30} GB")
    data = path.read_bytes()
    if (file_format := detect_format(data[:HEAD_BYTES])) in _CONTAINER_FORMATS:
        raise InputError(f"expected a table, got a workbook or an archive ({file_format}); save or unpack it as CSV")
    decoded = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8", "windows-1252", "latin-1"])
    if encoding and data and decoded.original_encoding != decoded.find_codec(encoding):
        raise InputError(f"cannot be decoded as {encoding}")
    if not encoding and decoded.original_encoding in ("windows-1252", "latin-1"):
        _reject_damaged_utf8(data)
    return decoded.unicode_markup or ""


def _reject_damaged_utf8(data: bytes) -> None:
    """Decoding a UTF-8 table as Windows-1252 because of a stray byte would garble all its other rows."""
    text = data.decode(errors="replace")
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    if 2 * text.count("\ufffd") <= non_ascii_count:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise InputError(f"line {line}: invalid byte in a UTF-8 table; correct the line, or set --encoding")


def _parse_records(text: str, separator: str, quoted: bool, strict: bool = False) -> list[_Record]:
    csv.field_size_limit(MAX_TABLE_BYTES)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    records, line = [], 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            records.append(_Record(line, cells))
        line = reader.line_num + 1
    return records


class _TableParser:
    def __init__(self, text: str, options: TableOptions) -> None:
        self._text, self._options = text, options
        self._spam_label = (options.spam_label or "").lower()
        samples = {separator: _parse_records(text[:_SAMPLE_CHARS], separator, quoted=True) for separator in _SEPARATORS}
        self._separator = max(
            samples,
            key=lambda separator: self._score_label_columns(samples[separator][:_SEPARATOR_SAMPLE_ROWS]).total(),
        )
        sample = samples[self._separator]
        if not sample:
            raise InputError("the table is empty")
        self._label_column = self._find_label_column(sample)
        self._labels = self._find_labels(sample)

    def parse_rows(self) -> list[Row]:
        records = self._read_records()
        first = next(index for index, record in enumerate(records) if self._is_labelled(record))
        heading, records = self._find_heading(records[:first]), records[first:]
        columns = self._find_text_columns(heading, records)
        rows = []
        for record in records:
            if self._is_labelled(record):
                text = self._separator.join(filter(None, (record.get_cell(column).strip() for column in columns)))
                rows.append(Row(self._labels[record.get_key(self._label_column)], text))
            elif record.cells != heading.cells and not record.get_cell(0).startswith("#"):
                raise self._build_label_error(record)
        return rows

    def _is_labelled(self, record: _Record) -> bool:
        return len(record.cells) > 1 and record.get_key(self._label_column) in self._labels

    def _build_label_error(self, record: _Record) -> InputError:
        return InputError(
            f"line {record.line}: expected a label and a text, but the label is "
            f"{record.get_cell(self._label_column)[:30]!r}; correct the line, or set --spam-label or --label-column"
        )

    def _score_label_columns(self, records: list[_Record]) -> Counter[int]:
        """A word counts for far more than a 0 or 1, which may be a row number."""
        weights = dict.fromkeys(_BOOLEAN_LABELS, 1) | dict.fromkeys([*_WORD_LABELS, self._spam_label or "spam"], 1000)
        counts: Counter[int] = Counter()
        for record in records:
            if len(record.cells) > 1:
                counts.update({column: weights.get(record.get_key(column), 0) for column in range(len(record.cells))})
        return +counts

    def _find_label_column(self, sample: list[_Record]) -> int:
        if self._options.label_column:
            return _find_column(self._options.label_column, sample[:10])
        ranked = self._score_label_columns(sample).most_common(2)
        if not ranked:
            raise InputError(
                f"line {sample[0].line}: no column of spam/ham or 1/0 labels, separated by a tab, comma, semicolon "
                "or bar; if the labels are other words, name the one for spam with --spam-label"
            )
        (best, count), (second, second_count) = ranked[0], ranked[-1]
        if best != second and count == second_count:
            for record in sample:
                if (
                    record.get_key(best) != record.get_key(second)
                    and record.get_key(best) in _WORD_LABELS | _BOOLEAN_LABELS
                ):
                    raise InputError(
                        f"line {record.line}: columns {best + 1} and {second + 1} both look like labels and "
                        "disagree; choose one with --label-column"
                    )
        return best

    def _find_labels(self, sample: list[_Record]) -> dict[str, bool]:
        if self._spam_label:
            keys = [
                record.get_key(self._label_column)
                for record in _parse_records(self._text, self._separator, quoted=True)
            ]
            others = Counter(key for key in reversed(keys) if key != self._spam_label)  # a heading loses a tie
            labels = {other: False for other, _ in others.most_common(1)} | {self._spam_label: True}
        else:
            keys = [record.get_key(self._label_column) for record in sample]
            _, *rest = [key in _BOOLEAN_LABELS for key in keys if key in _WORD_LABELS or key in _BOOLEAN_LABELS] or [
                False
            ]
            labels = (
                _BOOLEAN_LABELS if rest and all(rest) else _WORD_LABELS | _BOOLEAN_LABELS
            )  # `spam` above 0s and 1s is a heading
        if not any(len(record.cells) > 1 and record.get_key(self._label_column) in labels for record in sample):
            raise self._build_label_error(sample[-1])
        return labels

    def _read_records(self) -> list[_Record]:
        """Quote marks are text if taking them as quotes breaks the rules of CSV or merges labelled lines."""
        try:
            quoted, well_formed = _parse_records(self._text, self._separator, quoted=True, strict=True), True
        except csv.Error:
            quoted, well_formed = _parse_records(self._text, self._separator, quoted=True), False
        is_tsv = self._separator == "\t"
        if well_formed and not is_tsv:
            return quoted
        plain = _parse_records(self._text, self._separator, quoted=False)
        lines = [record.line for record in plain if self._is_labelled(record)]
        merged_lines = set(lines) - {record.line for record in quoted}
        if lines and len(lines) == sum(record.line >= lines[0] for record in plain):
            return plain if merged_lines or (is_tsv and not well_formed) else quoted
        if merged_lines and not well_formed:
            if is_tsv:
                return plain
            quote_line = max(record.line for record in quoted if record.line < min(merged_lines))
            raise InputError(f"line {quote_line}: an unclosed quote mark merges this row with the next; close it")
        return quoted

    def _find_heading(self, preamble: list[_Record]) -> _Record:
        """Above the labelled rows there may be titles, then the headings; but no row with a mistyped label."""
        multi_cell = [record for record in preamble if sum(bool(cell.strip()) for cell in record.cells) > 1]
        for record in multi_cell:
            label = record.get_key(self._label_column)
            is_sentence = any(len(cell.split()) > 3 for cell in record.cells)
            is_typo = "spam" not in label and get_close_matches(label, _WORD_LABELS, cutoff=0.75)
            if is_typo or (is_sentence and record is multi_cell[-1]):
                raise self._build_label_error(record)
        for record in preamble:
            if (
                record.get_key(self._label_column).partition(" ")[0] in _WORD_LABELS
                and len(record.cells) == 1
                and not multi_cell
            ):
                raise self._build_label_error(record)
        heading = multi_cell[-1] if multi_cell else _Record(0, [])
        if _HAM_HEADING.fullmatch(heading.get_key(self._label_column)) and not self._spam_label:
            raise InputError(
                f"line {heading.line}: the labels are headed {heading.get_cell(self._label_column)!r}, so 1 may mean "
                "ham; say which value marks spam with --spam-label"
            )
        return heading

    def _find_text_columns(self, heading: _Record, records: list[_Record]) -> list[int]:
        if self._options.text_column:
            return [_find_column(self._options.text_column, [heading])]
        others = [column for column in range(max(len(r.cells) for r in records)) if column != self._label_column]
        textual = [column for column in others if not _is_metadata_column(column, heading, records)]
        named = [column for column in textual if not _UNNAMED_HEADING.fullmatch(heading.get_key(column))]
        chosen = [column for column in named if _TEXT_HEADING.fullmatch(heading.get_key(column))] or named
        if len(chosen) > 1 and not _TEXT_HEADING.fullmatch(heading.get_key(chosen[0])):
            names = " or ".join(repr(heading.get_cell(column)) for column in chosen)
            raise InputError(f"line {heading.line}: the text could be in {names}; choose with --text-column")
        if not textual:
            raise InputError(f"line {records[0].line}: no column holds text; name it with --text-column")
        # A separator inside unquoted text moves the rest into columns that have no heading.
        overflow = [column for column in others if column > (chosen or textual)[0] and column > max(named, default=-1)]
        return (chosen or textual[:1]) + [
            column for column in overflow if _UNNAMED_HEADING.fullmatch(heading.get_key(column))
        ]


def _is_metadata_column(column: int, heading: _Record, records: list[_Record]) -> bool:
    return _METADATA_HEADING.fullmatch(heading.get_key(column)) is not None or all(
        re.fullmatch(_METADATA_VALUE, record.get_key(column)) for record in records
    )


def _find_column(name: str, headings: list[_Record]) -> int:
    if name.isdecimal() and int(name) > 0:
        return int(name) - 1
    for heading in headings:
        for column in range(len(heading.cells)):
            if heading.get_key(column) == name.lower():
                return column
    raise InputError(f"no column is headed {name!r}")
