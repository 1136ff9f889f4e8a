"""Read the messages in a file, a directory tree or an archive, in bounded memory.

Whatever is not mail is counted in `skipped` by its format, or raises InputError if the user named it. Mail that
only Dovecot can read always raises InputError, since training on the rest would mislead.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path

from mailfilter.core.errors import InputError
from mailfilter.mail.sources import formats, layout, mbox
from mailfilter.mail.sources.formats import HEAD_BYTES, Format, Stream
from mailfilter.mail.sources.labels import SkipCounts, SkipReason
from mailfilter.mail.sources.message import Mailbox, SourceMessage
from mailfilter.mail.sources.roles import Role
lazy from mailfilter.mail.sources import archives

_METADATA_KEY = ("", "index or metadata file")  # counted over all mailboxes
_EXHAUSTED_STREAM = BytesIO()
_ADVICE = {
    Format.TEXT: "give a table with --labelled, and a bare message body on standard input or as a .eml file",
    Format.OUTLOOK_MSG: "save the message as .eml, or read the account with imaps://",
    Format.OUTLOOK_PST: "convert it with readpst, or read the account with imaps://",
    Format.OTHER_ARCHIVE: "unpack it first",
    Format.ZIP: "give the archive as a file of its own",
    Format.TAR: "give the archive as a file of its own",
}


class NoMessagesError(InputError):
    pass


class _Origin(Enum):
    ARGUMENT = auto()
    STANDARD_INPUT = auto()
    MAILDIR = auto()  # exactly one message
    DIRECTORY = auto()


def read_path(path: str) -> Iterator[SourceMessage]:
    return FileReader().read_path(path)


class FileReader:
    def __init__(self, exclude_patterns: Sequence[str] = (), spam_paths: Iterable[str] = ()) -> None:
        """The directories in `spam_paths` are not entered."""
        self.skipped: SkipCounts = Counter()
        self._exclude_patterns = exclude_patterns
        self._spam_directories = set(map(os.path.realpath, spam_paths))
        self._locate_directory = lru_cache(maxsize=16)(lambda path: layout.locate_mailbox(path, is_directory=True))
        self._read_keywords = lru_cache(maxsize=16)(_read_keywords)
        self._last_skip_reason = ""

    def read_path(self, path: str) -> Iterator[SourceMessage]:
        """Raises InputError if `path` is unreadable, and NoMessagesError if it holds no message."""
        is_empty, self._last_skip_reason = True, ""
        try:
            for message in self._read_argument(path):
                is_empty = False
                yield message
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
        if is_empty:
            detail = f" (skipped: {self._last_skip_reason})" if self._last_skip_reason else ""
            raise NoMessagesError(f"{path}: no messages found{detail}")

    def read_standard_input(self, stream: Stream) -> Iterator[SourceMessage]:
        head = stream.read(HEAD_BYTES)
        if not head:
            raise InputError("no message on standard input")
        return self._read_stream(head, stream, "-", Mailbox("-"), _Origin.STANDARD_INPUT)

    def _read_argument(self, path: str) -> Iterator[SourceMessage]:
        if os.path.isdir(path):  # noqa: PTH112 (a shell glob may pass 30,000 files)
            return self._read_directory(os.path.normpath(path), self._locate_directory(path), set())
        if path.lower().endswith((".csv", ".tsv")) and Path(path).is_file():
            raise InputError(f"{path} is a table, not mail; give it with --labelled")
        directory, filename = os.path.split(path)
        mailbox = self._locate_directory(directory or ".")
        role = Role.NONE
        if flags := layout.get_maildir_flags(filename):
            role = layout.classify_maildir_flags(flags, self._read_keywords(directory))
        return self._read_file(path, mailbox, _Origin.ARGUMENT, role)

    def _read_directory(self, directory: str, mailbox: Mailbox, visited: set[str]) -> Iterator[SourceMessage]:
        real_path = os.path.realpath(directory)
        if real_path in visited or self._is_excluded(mailbox):
            return
        visited.add(real_path)
        if real_path in self._spam_directories:
            self._last_skip_reason = "given with --spam"
            return
        with os.scandir(directory) as listing:
            entries = sorted((entry.name, entry.is_dir(), entry.is_file()) for entry in listing)
        is_maildir = ("cur", True, False) in entries
        origin = _get_origin(Path(directory).name)
        classify_flags = cache(lambda flags: layout.classify_maildir_flags(flags, self._read_keywords(directory)))
        prefix = directory.removesuffix("/") + "/"
        for name, is_directory, is_file in entries:
            path = prefix + name
            if is_directory:
                if not layout.is_ignored_directory(name, mailbox, is_maildir):
                    yield from self._read_directory(path, layout.enter_mailbox(mailbox, path), visited)
            elif not is_file or layout.is_metadata_file(name):
                self.skipped[_METADATA_KEY] += 1
            else:
                try:
                    yield from self._read_file(path, mailbox, origin, classify_flags(layout.get_maildir_flags(name)))
                except FileNotFoundError:
                    self._count_skipped(mailbox, SkipReason.VANISHED)

    def _read_file(self, path: str, parent: Mailbox, origin: _Origin, role: Role) -> Iterator[SourceMessage]:
        if self._exclude_patterns and self._is_excluded(layout.enter_mailbox(parent, path), parent):
            return
        # A small file takes three system calls this way, and eight through `open`.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            try:
                head = os.pread(descriptor, HEAD_BYTES, 0)
            except OSError:  # a pipe
                head = None
            if head is not None and len(head) < HEAD_BYTES:
                yield from self._read_stream(head, _EXHAUSTED_STREAM, path, parent, origin, role)
            else:
                with open(descriptor, "rb", closefd=False) as stream:
                    yield from self._read_stream(stream.read(HEAD_BYTES), stream, path, parent, origin, role)
        finally:
            os.close(descriptor)

    def _read_stream(
        self, head: bytes, stream: Stream, source: str, parent: Mailbox, origin: _Origin, role: Role = Role.NONE
    ) -> Iterator[SourceMessage]:
        file_format = formats.detect_format(head)
        if file_format in formats.COMPRESSED_FORMATS:
            stream = formats.open_decompressed(head, stream, file_format, source)
            file_format = formats.detect_format(head := stream.read(HEAD_BYTES))
        for text_format in (Format.UTF16, Format.CR_TEXT):
            if file_format is text_format:
                stream = BytesIO(
                    formats.transcode_text(formats.read_remainder(head, stream, source), file_format, source)
                )
                file_format = formats.detect_format(head := stream.read(HEAD_BYTES))

        is_one_message = origin is _Origin.MAILDIR or source.endswith(".eml")
        if (
            file_format is Format.MESSAGE
            or (file_format is Format.MBOX and is_one_message)
            or (file_format is Format.TEXT and (is_one_message or origin is _Origin.STANDARD_INPUT))
        ):
            yield SourceMessage(source, formats.read_remainder(head, stream, source), parent, role)
        elif file_format is Format.MBOX:
            yield from self._read_mbox(head, stream, source, parent, origin, role)
        elif file_format is Format.EMLX:
            raw, role = layout.parse_emlx(formats.read_remainder(head, stream, source))
            yield SourceMessage(source, raw, parent, role)
        elif file_format in (Format.ZIP, Format.TAR) and Path(source).is_file():
            with archives.translate_errors(source, file_format):
                yield from self._read_archive(source, file_format, _enter_file(parent, source, origin))
        elif file_format in formats.DOVECOT_FORMATS:
            raise InputError(f"{source}: cannot read {file_format} from files; give doveadm:USER as the source")
        elif origin in (_Origin.ARGUMENT, _Origin.STANDARD_INPUT) and file_format is not Format.EMPTY:
            advice = _ADVICE.get(file_format, "expected a message, mbox, Maildir or archive")
            raise InputError(f"{source}: cannot read this format as mail: {file_format}; {advice}")
        elif source.rpartition("/")[2] == layout.SUBSCRIPTIONS_FILENAME:
            self.skipped[_METADATA_KEY] += 1
        else:
            self._count_skipped(parent, f"not mail: {file_format}")

    def _read_mbox(
        self, head: bytes, stream: Stream, source: str, parent: Mailbox, origin: _Origin, role: Role
    ) -> Iterator[SourceMessage]:
        mailbox = _enter_file(parent, source, origin)
        for number, (raw, is_last) in enumerate(mbox.split_mbox(head, stream, source), 1):
            message_role = role | mbox.classify_status_headers(raw)
            if number == 1 and is_last and "mbox" not in source.rpartition("/")[2]:
                # One message that kept its envelope line, unless the file name has a role, such as `Junk`.
                has_role = mailbox.role & ~parent.role & ~Role.AMBIGUOUS
                yield SourceMessage(source, raw, mailbox if has_role else parent, message_role)
            elif mbox.is_expunged(raw):
                self._count_skipped(mailbox, SkipReason.DELETED)
            else:
                yield SourceMessage(f"{source}#{number}", mbox.unquote_from_lines(raw), mailbox, message_role)

    def _read_archive(self, path: str, archive_format: Format, root: Mailbox) -> Iterator[SourceMessage]:
        # A keywords file may follow its messages, so it takes a pass of its own, made only if a message needs it.
        get_keywords: Callable[[], dict[Path, dict[str, str]]] = cache(
            lambda: {
                Path(member.path.parent): layout.parse_keywords(member.stream.read(layout.MAX_KEYWORDS_BYTES))
                for member in archives.iterate_members(path, archive_format)
                if member.path.name == layout.KEYWORDS_FILENAME
            }
        )
        limit = archives.ExpansionLimit(path)  # members may be compressed again
        for member in archives.iterate_members(path, archive_format):
            source, directory = f"{path}/{member.path}", member.path.parent
            mailbox = _locate_member_directory(root, path, directory.parts)
            if mailbox is None or self._is_excluded(mailbox):
                continue
            if layout.is_metadata_file(member.path.name):
                self.skipped[_METADATA_KEY] += 1
            elif not (self._exclude_patterns and self._is_excluded(layout.enter_mailbox(mailbox, source), mailbox)):
                flags = layout.get_maildir_flags(member.path.name)
                keywords = get_keywords().get(Path(directory.parent), {}) if flags != flags.upper() else {}
                role, origin = layout.classify_maildir_flags(flags, keywords), _get_origin(directory.name)
                head = member.stream.read(HEAD_BYTES)
                for message in self._read_stream(head, member.stream, source, mailbox, origin, role):
                    limit.add_bytes(len(message.data))
                    yield message

    def _is_excluded(self, mailbox: Mailbox, parent: Mailbox | None = None) -> bool:
        """An excluded file is counted under its `parent`; an excluded directory is not read."""
        is_excluded = mailbox.matches_any(self._exclude_patterns)
        if is_excluded:
            self._count_skipped(parent or mailbox, SkipReason.EXCLUDED, count=int(parent is not None))
        return is_excluded

    def _count_skipped(self, mailbox: Mailbox, reason: str, count: int = 1) -> None:
        self.skipped[mailbox.name, reason] += count
        self._last_skip_reason = reason


def _get_origin(directory_name: str) -> _Origin:
    return _Origin.MAILDIR if directory_name in layout.MAILDIR_MESSAGE_DIRECTORIES else _Origin.DIRECTORY


def _enter_file(parent: Mailbox, path: str, origin: _Origin) -> Mailbox:
    """The mailbox that an mbox file or an archive is."""
    if origin is _Origin.ARGUMENT:
        return layout.locate_mailbox(path, is_directory=False)
    return layout.enter_mailbox(parent, path)


@lru_cache(maxsize=256)
def _locate_member_directory(root: Mailbox, archive_path: str, names: tuple[str, ...]) -> Mailbox | None:
    """None if the directory is ignored."""
    mailbox, path = root, archive_path
    for index, name in enumerate(names, 1):
        # An archive cannot be listed ahead, so any innermost `tmp` but the first level is taken for a Maildir's.
        if layout.is_ignored_directory(name, mailbox, parent_is_maildir=index == len(names) > 1):
            return None
        mailbox = layout.enter_mailbox(mailbox, path := f"{path}/{name}")
    return mailbox


def _read_keywords(message_directory: str) -> dict[str, str]:
    if Path(message_directory).absolute().name not in layout.MAILDIR_MESSAGE_DIRECTORIES:
        return {}
    try:
        with Path(message_directory, "..", layout.KEYWORDS_FILENAME).open("rb") as file:
            return layout.parse_keywords(file.read(layout.MAX_KEYWORDS_BYTES))
    except FileNotFoundError:
        return {}
