import asyncio
import json
import mailbox
import signal
import smtplib
import socket
import sys
import tempfile
from contextlib import ExitStack
from email.message import EmailMessage
from pathlib import Path

import click
from aiosmtpd.smtp import SMTP, Envelope, Session

from mailfilter.cli.shared import config_option, print_note
from mailfilter.core import config_file
from mailfilter.core.addresses import Address
from mailfilter.core.errors import UnavailableError
from mailfilter.core.text import escape_unprintable
from mailfilter.services.access import open_access
from mailfilter.services.logins import SESSION_SECONDS, create_login_link
lazy from mailfilter.services.sample_traffic import record_sample_traffic

_SETTINGS = {
    "state_dir": ".",
    "workers": 1,
    "policy": {"quarantine_score": 10},
    "authentication": {"enabled": False, "trusted_methods": ["spf", "dkim", "dmarc"]},
    "lists": {"authserv_ids": ["mx.example.org"]},  # the samples carry their results
}
_SENDER, _RECIPIENT = "sender@example.org", "you@example.net"
# Model-written samples.
_MESSAGES = {
    "Notes from Tuesday's meeting": (
        "Hi Sam,\n\nI have put the notes from the meeting in the team folder. Could you check the\n"
        "second section before Friday? I think we agreed to move the release by a week.\n\nThanks,\nAlex\n"
    ),
    "Congratulations!!! You have been selected to claim $4,500,000": (
        "Dear friend,\n\nYou are the lucky winner of our international lottery promotion! To claim your\n"
        "cash prize of US$4,500,000 kindly send your full name, address and bank details\n"
        "to our claims agent. 100% risk free, guaranteed. Act now, this offer expires!\n"
        "To be removed from our mailing list click here.\n"
    ),
}


@click.command("demo")
@click.option("--once", is_flag=True, help="Exit after the two messages.")
@config_option
def demo_command(once: bool, config_path: Path | None) -> None:
    """Send a ham and a spam through the real daemon, on free ports, into a temporary Maildir.

    Then fill the web console with sample traffic, and print a login link. The demo makes no DNS query.
    It uses settings of its own, so your configuration, store and model are not touched.
    """
    with tempfile.TemporaryDirectory(prefix="mailfilter-demo-") as directory:
        asyncio.run(_run_demo(Path(directory), once))


class _NextHop(SMTP):
    line_length_limit = 1 << 24


class _Delivery:
    def __init__(self, maildir: Path) -> None:
        self._maildir = mailbox.Maildir(maildir)

    async def handle_DATA(self, _server: SMTP, _session: Session, envelope: Envelope) -> str:
        content = envelope.original_content or b""
        self._maildir.add(content.replace(b"\r\n", b"\n"))
        headers = content.partition(b"\r\n\r\n")[0].decode("utf-8", "replace").expandtabs(4).splitlines()
        click.echo("\n".join(["Delivered:", *(f"    {escape_unprintable(line)}" for line in headers[:40]), ""]))
        return "250 2.0.0 Delivered"


async def _run_demo(directory: Path, once: bool) -> None:
    loop, delivery = asyncio.get_running_loop(), _Delivery(directory / "Maildir")
    next_hop = await loop.create_server(
        lambda: _NextHop(delivery, hostname="demo", enable_SMTPUTF8=True), "127.0.0.1", 0
    )
    config_path = directory / "mailfilter.yaml"
    addresses = _find_free_addresses("smtp", "metrics", "web")
    listeners = {name: {"listen": address} for name, address in addresses.items()}
    listeners["smtp"]["relay"] = f"127.0.0.1:{next_hop.sockets[0].getsockname()[1]}"
    config_path.write_text(json.dumps(_SETTINGS | listeners | {"quarantine": {"relay": listeners["smtp"]["relay"]}}))
    command = [sys.executable, "-m", "mailfilter", "serve", "--config", str(config_path)]
    daemon = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    assert daemon.stderr
    try:
        await _wait_until_ready(daemon.stderr)
        click.echo(f"mailfilter is listening on {addresses['smtp']}, with the starter model.\n")
        await asyncio.to_thread(_send_samples, Address.parse_text(addresses["smtp"]))
        if not once:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(signal_number, daemon.terminate)
            login_link = await asyncio.to_thread(_prepare_console, config_path)
            click.echo(_format_instructions(addresses, config_path, login_link))
            async for line in daemon.stderr:
                print_note(line.decode().rstrip())
            await daemon.wait()
    finally:
        if daemon.returncode is None:
            daemon.terminate()
        await daemon.communicate()
        next_hop.close()


def _find_free_addresses(*names: str) -> dict[str, str]:
    """Not port 0: `web login` and `doctor` read the ports from the configuration."""
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: f"127.0.0.1:{each.getsockname()[1]}" for name, each in sockets.items()}


async def _wait_until_ready(log: asyncio.StreamReader) -> None:
    text = ""
    async for line in log:
        text = line.decode()
        if " event=ready " in text:
            return
    raise UnavailableError(f"the daemon did not start: {text}")


def _send_samples(proxy: Address) -> None:
    with smtplib.SMTP(proxy.host, proxy.port, "demo") as client:
        for subject, text in _MESSAGES.items():
            message = EmailMessage()
            message["From"], message["To"], message["Subject"] = _SENDER, _RECIPIENT, subject
            message.set_payload(text)
            client.send_message(message)


def _prepare_console(config_path: Path) -> str:
    """Return a login link."""
    config = config_file.load_config(config_path)
    record_sample_traffic(config)
    with open_access(config) as access:
        return create_login_link(config, access.database, access.scope, SESSION_SECONDS)


def _format_instructions(addresses: dict[str, str], config_path: Path, login_link: str) -> str:
    return f"""Send your own message:
    curl -s --crlf smtp://{addresses["smtp"]} --mail-from {_SENDER} --mail-rcpt {_RECIPIENT} -T message.eml
Correct the filter:
    {Path(sys.executable).with_name("mailfilter")} learn spam message.eml --config {config_path}
Metrics:  http://{addresses["metrics"]}/metrics
Maildir:  {config_path.parent / "Maildir"} (removed on exit)

Web console, with two weeks of model-written sample traffic:
    {login_link}

Press Ctrl-C to stop."""
