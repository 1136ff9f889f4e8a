"""The three stream readers, driven with any split of their input. Errors count as results."""

from itertools import pairwise

from mailfilter.core.spamd_codec import RequestReader, SpamdError
from mailfilter.mail.smtp_data import DataReader
from mailfilter.protocols.milter.codec import MilterError, PacketReader


def split_at_offsets(data, offsets):
    edges = sorted({0, len(data), *(offset % (len(data) + 1) for offset in offsets)})
    return [data[start:end] for start, end in pairwise(edges)]


def read_data(chunks):
    written = []
    reader = DataReader(written.append)
    for index, chunk in enumerate(chunks):
        if (remainder := reader.feed_data(chunk)) is not None:
            return b"".join(written), b"".join([remainder, *chunks[index + 1 :]])
    return None


def read_milter(chunks):
    reader = PacketReader()
    try:
        return [packet for chunk in chunks for packet in reader.feed_data(chunk)]
    except MilterError as error:
        return str(error)


def read_spamd(chunks):
    written = []
    reader = RequestReader(written.append, limit=1 << 20)
    try:
        if not any(map(reader.feed_data, chunks)):
            reader.feed_eof()
    except SpamdError:
        return "refused"
    return reader.command, reader.headers, b"".join(written)
