"""Attachments that run code when they are opened, judged by name. No archive is unpacked."""

from enum import auto

from mailfilter.core.text import escape_unprintable
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.signal import Signal, SignalName
from mailfilter.mail.content import Attachment
from mailfilter.mail.file_formats import get_extension

_EXTENSIONS_BY_KIND = {
    "an executable": ".exe .com .scr .pif .cpl .msi .msp .msix .msixbundle .appx .appxbundle .jar .apk .xll .gadget",
    "a script": ".bat .cmd .js .jse .vbs .vbe .wsf .wsh .wsc .sct .hta .ps1 .psm1 .reg .chm .msc .command .jnlp",
    "a shortcut": """.lnk .url .scf .iqy .slk .appref-ms .application .library-ms .search-ms .searchconnector-ms
        .settingcontent-ms .desktop""",
    "a disk image": ".iso .img .vhd .vhdx .udf .dmg",
}
_KINDS = {extension: kind for kind, extensions in _EXTENSIONS_BY_KIND.items() for extension in extensions.split()}
_EXECUTABLE_TYPES = (
    "application/x-msdownload",
    "application/x-msdos-program",
    "application/x-dosexec",
    "application/hta",
)
# A document's extension in front of one that opens active content. `report.pdf.zip` is what archivers write.
_DOCUMENT_EXTENSIONS = frozenset(".pdf .doc .docx .xls .xlsx .ppt .pptx .rtf .jpg .jpeg .png .mp3 .mp4 .wav".split())  # noqa: SIM905
_ACTIVE_EXTENSIONS = frozenset(".htm .html .shtm .shtml .xhtml .svg .mht .one .sh .py .docm .xlsm".split())  # noqa: SIM905
_RIGHT_TO_LEFT_OVERRIDE = "\u202e"


class AttachmentSignal(SignalName):
    DANGEROUS_ATTACHMENT = (
        auto(),
        9.0,
        "An attachment is an executable, script, shortcut or disk image, or is disguised",
    )


def run_check(context: ScanContext) -> list[Signal]:
    for attachment in context.content.attachments:
        if description := _describe_danger(attachment):
            return [context.create_signal(AttachmentSignal.DANGEROUS_ATTACHMENT, escape_unprintable(description))]
    return []


def _describe_danger(attachment: Attachment) -> str | None:
    if attachment.content_type.startswith("message/"):  # named after its subject, which may end in a domain
        return None
    if kind := _classify_filename(attachment.name):
        return f"The attachment {attachment.name} is {kind}"
    if attachment.content_type in _EXECUTABLE_TYPES and not get_extension(attachment.name):
        return f"An attachment has the executable type {attachment.content_type}"
    for name in attachment.member_names:
        if kind := _classify_filename(name):
            return f"The file {name} in {attachment.name or 'a zip archive'} is {kind}"
    return None


def _classify_filename(name: str) -> str | None:
    extension = get_extension(name)
    if kind := _KINDS.get(extension):
        return kind
    stem = name.rstrip(". ").rpartition(".")[0].rstrip("_ \xa0") if extension in _ACTIVE_EXTENSIONS else ""
    if _RIGHT_TO_LEFT_OVERRIDE in name or get_extension(stem) in _DOCUMENT_EXTENSIONS:
        return "named to look like another type of file"
    return None
