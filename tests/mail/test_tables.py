import csv
import io

import pytest

from mailfilter.core.errors import InputError
from mailfilter.mail.tables import TableOptions, read_table

ROWS = [(False, "See you at 5, café?"), (True, 'Win £100 "now"; reply | stop'), (False, "ok"), (True, "free prize")]


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def build_rows(ham="ham", spam="spam"):
    return [[spam if is_spam else ham, text] for is_spam, text in ROWS]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(str(tmp_path / "table"), TableOptions(**options))

    return read_content


HEADED = format_csv([["label", "text"], *build_rows()])
FORMS = {
    "headed": HEADED,
    "headerless": format_csv(build_rows()),
    "unquoted tabs": "".join(f"{label}\t{text}\n" for label, text in build_rows()),
    "quoted tabs": format_csv(build_rows(), delimiter="\t"),
    "semicolons": format_csv(build_rows(), delimiter=";"),
    "bars": format_csv(build_rows(), delimiter="|"),
    "all quoted": format_csv(build_rows(), quoting=csv.QUOTE_ALL),
    "case": format_csv(build_rows(" HAM", "Spam ")),
    "numbers": format_csv([["spam", "text"], *build_rows("0", "1")]),
    "text first": format_csv([["message", "class"], *(row[::-1] for row in build_rows())]),
    "row numbers": format_csv([["", "label", "text"], *([n, *row] for n, row in enumerate(build_rows("0", "1")))]),
    "both labels": format_csv([["label", "text", "number"], *([*row, int(row[0] == "spam")] for row in build_rows())]),
    "empty columns": format_csv([["v1", "v2", "", ""], *([*row, "", ""] for row in build_rows())]),
    "other columns": format_csv([["when", "label", "text"], *(["May 5", *row] for row in build_rows())]),
    "blank rows": "\r\n,\r\n" + HEADED.replace("\r\n", "\r\n\r\n"),
    "title": "Spam samples of May\r\n\r\n" + HEADED,
    "title with a comma": "Samples, collected by the help desk in May\r\n" + HEADED,
    "old line ends": HEADED.replace("\r\n", "\r"),
    **{codec: HEADED.encode(codec) for codec in ("utf-8-sig", "utf-16", "cp1252")},
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_clean_result(read_content, content):
    assert read_content(content) == ROWS


@pytest.mark.parametrize("separator", ["\t", ","])
def test_stray_quotes_merge_no_rows(read_content, separator):
    texts = ['"open', "middle", 'closed" here', "last"]
    assert [row.text for row in read_content("".join(f"ham{separator}{text}\n" for text in texts))] == texts


def test_a_quoted_text_may_hold_line_breaks(read_content):
    assert read_content('ham,"we need\nspam,eggs"\nspam,win\n') == [(False, "we need\nspam,eggs"), (True, "win")]


def test_keeps_text_after_an_unquoted_separator(read_content):
    assert read_content("ham,well,then\nspam,win\n")[0].text == "well,then"


@pytest.mark.parametrize(
    ("content", "expected_error", "options", "expected_row"),
    [
        ("good,hello\nbad,win\n", "line 1.*--spam-label", {"spam_label": "BAD"}, (False, "hello")),
        ("is_ham,text\n1,hello\n0,win\n", "line 1.*--spam-label", {"spam_label": "0"}, (False, "hello")),
        ("a,b,text\n0,1,hello\n1,1,win\n", "line 2.*--label-column", {"label_column": "b"}, (True, "hello")),
        ("label,en,de\nham,hi,hallo\nspam,a,b\n", "line 1.*--text-column", {"text_column": "de"}, (False, "hallo")),
    ],
)
def test_an_ambiguous_table_names_the_option_that_resolves_it(
    read_content, content, expected_error, options, expected_row
):
    with pytest.raises(InputError, match=expected_error):
        read_content(content)
    assert read_content(content, **options)[0] == expected_row


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("", "empty"),
        ("ham,hello\nspma,win\n", "line 2.*'spma'"),
        ("spma,win\nham,hello\n", "line 1.*'spma'"),
        ("ham,hello\n,no label\n", "line 2"),
        ('ham,"two\nlines"\nspam,"open\nham,next\n', "line 3.*quote"),
        (b"PK\x03\x04...", "workbook"),
    ],
)
def test_a_bad_table_names_the_line(read_content, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_content(content)


def test_decodes_with_the_given_encoding(read_content):
    assert read_content("ham,привет\n".encode("cp1251"), encoding="cp1251")[0].text == "привет"
    with pytest.raises(InputError, match="klingon"):
        read_content("ham,a\n", encoding="klingon")


def test_a_text_that_quotes_another_table_does_not_change_the_separator(read_content):
    assert len(read_content("ham,fine\n" * 20 + 'ham,"' + "spam\tinner\n" * 500 + '"\n')) == 21


def test_stray_byte_in_utf8_table_names_the_line(read_content):
    with pytest.raises(InputError, match=r"line 3.*UTF-8"):
        read_content("label,text\nham,до завтра\n".encode() + b"spam,win \xa35\n")


@pytest.mark.parametrize(
    "value", ["2024-03-04", "04/03/2024 5:10 PM", "2024-03-04T10:00:00Z", "4 March 2024", "9f86d081884c7d659a2f"]
)
def test_dates_and_identifiers_are_not_text(read_content, value):
    with pytest.raises(InputError, match="no column holds text"):
        read_content(f"n,when,label\n1,{value},ham\n2,{value},spam\n")
    assert read_content(f"{value},ham,hello\n{value},spam,win\n") == [(False, "hello"), (True, "win")]


def test_column_of_filenames_is_not_text(read_content):
    with pytest.raises(InputError, match="no column holds text"):
        read_content("filename,label\none.eml,ham\ntwo.eml,spam\n")
