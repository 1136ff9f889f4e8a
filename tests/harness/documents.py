"""Small files of the formats that attachments come in."""

import base64
import io
import zipfile
import zlib


def build_part(content_type, data, filename=None):
    disposition = f'Content-Disposition: attachment; filename="{filename}"\r\n' if filename else ""
    header = f"Content-Type: {content_type}\r\n{disposition}Content-Transfer-Encoding: base64\r\n\r\n"
    return header.encode() + base64.encodebytes(data.encode() if isinstance(data, str) else data)


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def build_pdf(text, url="https://link.example/", repeat_count=1):
    """One page with a link annotation. Readers rebuild the missing cross-reference table."""
    lines = text.encode("latin-1", "ignore").translate(None, b"()\\").splitlines()
    operators = b"".join(b"(%b) '\n" % line for line in lines) * repeat_count
    stream = zlib.compress(b"BT /F 8 Tf 9 TL 20 780 Td\n%bET" % operators)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Annots[5 0 R]"
        b"/Resources<</Font<</F 6 0 R>>>>>>",
        b"<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream" % (len(stream), stream),
        b"<</Type/Annot/Subtype/Link/Rect[0 0 99 99]/A<</S/URI/URI(%b)>>>>" % url.encode(),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % item for item in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"
