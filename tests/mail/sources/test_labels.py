import base64

import pytest

from mailfilter.mail.sources.files import read_path
from mailfilter.mail.sources.labels import Label, SkipReason, label_message
from tests.harness.mailboxes import build_emlx, build_mbox, build_tar, write_file, write_files

MESSAGE = b"Subject: a\n\ntext\n"
HAM, SPAM = Label.HAM, Label.SPAM


def label_path(path, given_label=None):
    return [label_message(message, str(path), given_label) for message in read_path(str(path))]


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        *((name, HAM) for name in (".", ".Archive.2024", ".R&D", ".Sentinel", ".Junkers", "example.org/kim")),
        *((name, SPAM) for name in (".Junk", ".INBOX.Spam", ".Junk.2025", "Junk/2025", ".Junk-E-Mail", "INBOX.Junk")),
        *((name, SPAM) for name in (".Correo no deseado", ".Courrier ind&AOk-sirable", ".&BCEEPwQwBDw-", "迷惑メール")),
        ("Courrier inde\u0301sirable", SPAM),
        ("[Gmail].Spam", SPAM),
        (".Trash.Junk", SPAM),
        (".Spam.Not spam", HAM),
        (".Probably spam", SkipReason.AMBIGUOUS),
        *((name, SkipReason.TRASH) for name in (".Trash", ".Trash.Work", ".Gel&APY-schte Elemente", ".Corbeille")),
        (".Sent Items", SkipReason.SENT),
        (".Entw&APw-rfe", SkipReason.DRAFT),
        (".Chats", SkipReason.CHAT),
    ],
)
def test_labels_by_mailbox_name(tmp_path, directory, expected):
    files = {f"{directory}/cur/1:2,S": MESSAGE}
    assert label_path(write_files(tmp_path / "Maildir", files)) == [expected]
    assert label_path(write_file(tmp_path / "backup.tar", build_tar(files))) == [expected]
    assert label_path(tmp_path / "Maildir", HAM) == [SkipReason.JUNK if expected is SPAM else expected]


def test_labels_by_maildir_flags_and_keywords(tmp_path):
    files = {f"cur/{index}:2,{flags}": MESSAGE for index, flags in enumerate(("S", "ST", "D", "Sa", "Sab", "Sc", "Ta"))}
    files["dovecot-keywords"] = b"0 $Junk\n1 $NotJunk\n2 Work\n"
    expected = [HAM, SkipReason.DELETED, SkipReason.DRAFT, SPAM, HAM, HAM, SkipReason.DELETED]
    assert label_path(write_files(tmp_path / "Maildir", files)) == expected
    assert label_path(write_file(tmp_path / "backup.tar", build_tar(files))) == expected
    assert label_path(tmp_path / "Maildir/cur/3:2,Sa") == [SPAM]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("X-Gmail-Labels: Inbox,Opened", HAM),
        ('X-Gmail-Labels: Archived,"Eggs, spam, and more eggs"', HAM),
        ("X-Gmail-Labels: Trash,Spam", SPAM),
        ("X-Gmail-Labels: Important,Clients/Example,\n Spam", SPAM),
        ("X-Gmail-Labels: =?UTF-8?Q?Ge=C3=B6ffnet,Sp?=\n =?UTF-8?Q?am?=", SPAM),
        (f"X-Gmail-Labels: =?UTF-8?B?{base64.b64encode('未読,迷惑メール'.encode()).decode()}?=", SPAM),
        ("X-Gmail-Labels: Papierkorb", SkipReason.TRASH),
        ("X-Gmail-Labels: Sent,Opened", SkipReason.SENT),
        ("X-Gmail-Labels: Chat", SkipReason.CHAT),
        ("X-Keywords: Work $Junk   ", SPAM),
        ("Received: by mx\nX-Gmail-Labels: Sent", HAM),
        ("X-Status: AD", SkipReason.DELETED),
        ("To: kim\n\nX-Gmail-Labels: Spam", HAM),
    ],
)
def test_labels_by_mbox_status_headers(tmp_path, header, expected):
    path = write_file(
        tmp_path / "All mail Including Spam and Trash.mbox", build_mbox([f"{header}\n".encode() + MESSAGE])
    )
    assert label_path(path) == [expected]


def test_labels_thunderbird_and_apple_mail(tmp_path):
    data = "1F-2E/Data/Messages"
    files = {
        f"INBOX.mbox/{data}/1.emlx": build_emlx(MESSAGE),
        f"INBOX.mbox/{data}/2.emlx": build_emlx(MESSAGE, flags=1 << 1),
        f"INBOX.mbox/{data}/3.emlx": build_emlx(MESSAGE, flags=1 << 24),
        "Junk": build_mbox([MESSAGE]),
        f"Junk.mbox/{data}/1.emlx": build_emlx(MESSAGE),
        "Junk.sbd/Old": build_mbox([MESSAGE] * 2),
    }
    assert label_path(write_files(tmp_path, files)) == [HAM, SkipReason.DELETED, *[SPAM] * 5]
    assert label_path(tmp_path / "Junk.sbd/Old") == [SPAM, SPAM]


def test_name_of_given_path_counts_except_under_spam(tmp_path):
    maildir = write_files(tmp_path / "spam/Maildir", {"cur/1": MESSAGE, ".Trash/cur/2": MESSAGE})
    assert label_path(maildir) == [SkipReason.TRASH, HAM]
    assert label_path(maildir, SPAM) == [SkipReason.TRASH, SPAM]
    assert label_path(maildir / ".Trash/cur", HAM) == [SkipReason.TRASH]
    assert label_path(maildir / ".Trash", SPAM) == [SPAM]
    assert label_path(maildir / ".Trash/cur/2", HAM) == [HAM]
