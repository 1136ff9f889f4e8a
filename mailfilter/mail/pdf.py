"""The text and links of a PDF's first pages.

PDFium runs in a forked child under timers and a memory limit, so a crash or an endless loop costs one attachment's
text. The timers are the child's own, so it exits even if its parent is killed.
"""

import contextlib
import ctypes
import os
import resource
import signal
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

MAX_PAGES = 3
CPU_TIMEOUT_SECONDS = 0.06
_WALL_TIMEOUT_SECONDS = 0.5  # reached only by a child that gets no processor
_MAX_EXTRA_MEMORY_BYTES = 256 << 20
_MAX_PAGE_CHARS = 8000
_MAX_PAGE_LINKS = 30
_MAX_URL_BYTES = 2000
_OUTPUT_DESCRIPTOR = 3


def extract_pdf_text(documents: list[bytes]) -> str:
    """The pages that were read before the timeout, each followed by the URLs of its link annotations."""
    pdfium = import_module("pypdfium2")  # in the parent, so that it is loaded once
    try:
        read_descriptor, write_descriptor = os.pipe()
    except OSError:
        return ""
    with os.fdopen(read_descriptor, "rb") as pipe:
        try:
            # The child takes no lock that another thread may hold, and a deadlock would end at the timeout.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
            if pid == 0:
                _run_child(pdfium, documents, write_descriptor)
        except OSError:
            return ""
        finally:
            os.close(write_descriptor)
        output = pipe.read()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    return output.decode("utf-8", "replace").strip()


def _run_child(pdfium: Any, documents: list[bytes], write_descriptor: int) -> NoReturn:
    try:
        _limit_child(write_descriptor)
        _disable_system_fonts(pdfium.raw)
        for data in documents:
            with contextlib.suppress(pdfium.PdfiumError):
                for text in _read_pages(pdfium, data):
                    os.write(_OUTPUT_DESCRIPTOR, f"{text}\n".encode("utf-8", "replace"))
    finally:
        os._exit(0)


def _limit_child(write_descriptor: int) -> None:
    signal.set_wakeup_fd(-1)
    for timer, signal_number, seconds in (
        (signal.ITIMER_REAL, signal.SIGALRM, _WALL_TIMEOUT_SECONDS),
        (signal.ITIMER_PROF, signal.SIGPROF, CPU_TIMEOUT_SECONDS),
    ):
        signal.signal(signal_number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal_number])
        signal.setitimer(timer, seconds)
    os.dup2(write_descriptor, _OUTPUT_DESCRIPTOR)
    # The connections and the store. Without close_range(2), closing every possible number would exceed the timeout.
    with contextlib.suppress(OSError):
        for descriptor in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
            if descriptor > _OUTPUT_DESCRIPTOR:
                os.closerange(descriptor, descriptor + 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit is already set
        mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + _MAX_EXTRA_MEMORY_BYTES,) * 2)


def _disable_system_fonts(api: Any) -> None:
    """Listing them takes most of the CPU timeout, and text extraction needs none."""
    no_paths = (ctypes.POINTER(ctypes.c_char) * 1)()
    api.FPDF_DestroyLibrary()
    api.FPDF_InitLibraryWithConfig(api.FPDF_LIBRARY_CONFIG(version=2, m_pUserFontPaths=no_paths))


def _read_pages(pdfium: Any, data: bytes) -> Iterator[str]:
    document = pdfium.PdfDocument(data)
    for index in range(min(len(document), MAX_PAGES)):
        page = document[index]
        text_page = page.get_textpage()
        yield text_page.get_text_range(count=min(text_page.count_chars(), _MAX_PAGE_CHARS))
        yield from _read_link_urls(pdfium.raw, document, page)


def _read_link_urls(api: Any, document: Any, page: Any) -> Iterator[str]:
    position, link = ctypes.c_int(0), api.FPDF_LINK()
    for _ in range(_MAX_PAGE_LINKS):
        if not api.FPDFLink_Enumerate(page, position, link):
            break
        buffer = ctypes.create_string_buffer(_MAX_URL_BYTES)
        api.FPDFAction_GetURIPath(document, api.FPDFLink_GetAction(link), buffer, _MAX_URL_BYTES)
        yield buffer.value.decode("utf-8", "replace")
