from pathlib import Path

import msgspec
import pytest

from mailfilter.core import config_file
from mailfilter.core.errors import ConfigError
from mailfilter.core.shipped import get_shipped_path
from mailfilter.core.store_address import redact_store_address


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return config_file.load_config(tmp_path / "c.yaml")

    return load_text


def test_the_defaults_are_safe(load_text):
    config = load_text("")
    assert {listener.listen.host for listener in config.get_listeners().values()} == {"127.0.0.1", ""}
    assert config.policy.reject_score is None
    assert not config.spamd.allow_tcp_tell
    assert not config.lists.authserv_ids


def test_the_shipped_file_states_the_defaults(load_text):
    def to_builtins(config):
        return msgspec.to_builtins(config, enc_hook=str)

    assert to_builtins(load_text(get_shipped_path("config/mailfilter.yaml").read_text())) == to_builtins(load_text(""))


def test_resolves_relative_and_system_paths(load_text, tmp_path):
    config = load_text("state_dir: here\nspamd: {listen: 'unix:s.sock'}\nmilter: {listen: '[::1]:99'}")
    assert (config.model_file, config.store) == (tmp_path / "here/model.bin", str(tmp_path / "here/store.sqlite"))
    assert (config.spamd.listen.path, config.milter.listen.host) == (tmp_path / "s.sock", "::1")
    system = config_file.build_config({}, Path("/etc/mailfilter"), is_system=True)
    assert (str(system.state_dir), str(system.control_socket)) == (
        "/var/lib/mailfilter",
        "/run/mailfilter/control.sock",
    )


def test_option_overrides_environment(monkeypatch):
    monkeypatch.setenv("MAILFILTER_CONFIG", "/from/environment")
    assert config_file.find_config(None) == Path("/from/environment")
    assert config_file.find_config(Path("/given")) == Path("/given")


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfpolicy:\r\n  spam_score: 6\r\n",
        "policy:\n  spam_score: 6\n".encode("utf-16"),
        "---\npolicy:\n    spam_score: '6.0'\nsmtp:\n  # nothing\n",
    ],
)
def test_accepts_encodings_and_yaml_variants(load_text, text):
    assert load_text(text).policy.spam_score == 6


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("policy: {spam_scor: 5}", "unknown key 'policy.spam_scor'; the nearest is 'policy.spam_score'"),
        ("reject_score: 15", "nearest is 'policy.reject_score'"),
        ("polcy: {}", "nearest is 'policy'"),
        ("policy: {}\npolicy: {}", "line 2: 'policy' is set twice"),
        ("policy:\n\tspam_score: 5", "line 2.*spaces, not tabs"),
        ("smtp:\n  listen: [::1]:25", "line 2.*in quotes"),
        ("smtp: {listen: 10025}", "smtp.listen: .*not host:port"),
        ("smtp: {listen: 'localhost:25', relay: '127.0.0.1:25'}", "mail would loop"),
        ("smtp: {listen: '0.0.0.0:25', relay: '127.0.0.1:25'}", "mail would loop"),
        ("policy: {spam_score: '5,5'}", "policy.spam_score"),
        ("policy: {spam_score: .nan}", "policy.spam_score"),
        ("policy: {reject_score: 3}", "below spam_score"),
        ('policy: {reject_text: "a\\r\\n250 ok"}', "policy.reject_text: .*one line"),
        ("lists: {block: {senders: ['sales*@x.test']}}", "wildcards"),
        ("store: a\nworkers:\u00a02\npolicy: {}", "no-break space"),
        ("classifier: {kind: bayes}", "classifier.kind.*weighted"),
        ("authentication: {trusted_methods: [arc]}", "it takes dkim or spf or dmarc"),
        ("outbound: {action: block}", "it takes log or hold or defer"),
        ("workers: many", "workers: .*auto or a number"),
        ("classifier: {alpha: 0}", "classifier.alpha"),
        ("spamd: {socket_mode: 660}", "octal"),
        ("client_networks: [nowhere]", "nowhere"),
        ("store: mysql://x", "postgresql://"),
        ("workers:2", "space after the colon"),
        (b"# caf\xe9\n", "UTF-8"),
    ],
)
def test_error_names_the_cause(load_text, text, expected_error):
    with pytest.raises(ConfigError, match=expected_error):
        load_text(text)


@pytest.mark.parametrize(
    ("store", "expected"),
    [
        ("postgresql://u:secret@db/mail", "postgresql://u:***@db/mail"),
        ("postgresql://u:se@c/ret@db:5432/mail", "postgresql://u:***@db:5432/mail"),
        ("postgresql://db:5432/mail?password=sec@ret&user=u", "postgresql://db:5432/mail?password=***&user=u"),
        ("postgresql://u@db:5432/mail", "postgresql://u@db:5432/mail"),
    ],
)
def test_passwords_are_not_shown(store, expected):
    assert redact_store_address(store) == expected
