"""A milter that scans nothing and adds two fixed headers: what Postfix pays for having a milter at all."""

import asyncio
import socket
import sys

import uvloop

from mailfilter.daemon.listeners import limit_segment_size
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.protocols.milter import codec

HEADERS = Verdict(Label.HAM, -5.0, 5.0, 0.0, ()).format_headers()


class IdleMilter(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.reader = transport, codec.PacketReader()

    def data_received(self, data):
        for command, payload in self.reader.feed_data(data):
            if command == codec.SMFIC_OPTNEG:
                options = codec.NegotiatedOptions(payload)
                self.verdict = b"".join((*options.encode_edits(HEADERS, []), codec.CONTINUE))
                return self.transport.write(options.reply)
            if command == codec.SMFIC_BODYEOB:
                return self.transport.write(self.verdict)
        return self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


async def serve_milter(port):
    server = await asyncio.get_running_loop().create_server(IdleMilter, "127.0.0.1", port)
    limit_segment_size(server.sockets[0])
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve_milter(int(sys.argv[1])))
