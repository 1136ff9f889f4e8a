"""Write mail as mail servers and clients store it, and read what `train` made of it."""

import io
import re
import tarfile

from tests.harness.store import open_corpus


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_files(directory, files):
    for name, data in files.items():
        write_file(directory / name, data)
    return directory


def build_mbox(messages):
    return b"".join(b"From - Mon Jan  1 10:00:00 2024\n%b\n" % message for message in messages)


def build_tar(files):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def build_emlx(message, flags=1):
    properties = b"<plist><dict><key>flags</key>\n<integer>%d</integer></dict></plist>" % flags
    return b"%-10d\n%b%b" % (len(message), message, properties)


def parse_summary(output):
    """The rows of the table that `train` prints: mailbox, label, count and reason."""
    rows = re.findall(r"(?m)^(.*?) +(ham|spam|skip) +([\d,]+|-)(?:  (.*))?$", output)
    return [(name, label, int(count.replace(",", "").replace("-", "0")), reason) for name, label, count, reason in rows]


def read_stored_labels(deployment):
    """Whether each stored message is spam, by digest."""
    with open_corpus(deployment) as corpus:
        return corpus.read_deciding_labels()
