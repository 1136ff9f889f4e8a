"""The milter edits by field number and the proxy by offset. Behind Postfix, both must give the same message."""

import pytest

from tests.harness.clients import send_message
from tests.harness.postfix import Postfix, build_smtp_settings, strip_added_headers
from tests.harness.requirements import require_programs
from tests.harness.samples import GTUBE

FOREIGN_RESULTS = b"Authentication-Results: other.test;\r\n\tdkim=pass\r\n"
FORGED_RESULTS = b'authentication-results: (comment) "MX.test";\r\n dmarc=pass\r\n'
SUBJECT = b"=?utf-8?q?Gr=C3=BC=C3=9Fe?=\r\n\tagain"


@pytest.mark.parametrize("mode", ["milter", "before-queue"])
def test_tags_subject_and_removes_only_forged_fields(start_daemon, sink, mode):
    require_programs("postfix", root=True)
    settings = {"policy": {"subject_tag": "[SPAM]"}, "authentication": {"authserv_id": "mx.test"}}
    deployment = start_daemon(smtp=build_smtp_settings(mode), **settings)
    head = FORGED_RESULTS + FOREIGN_RESULTS + b"X-Spam-Flag: NO\r\n" + FORGED_RESULTS
    with Postfix(sink.port, mode, deployment.config) as postfix:
        assert send_message(postfix.port, head + GTUBE.replace(b"hello", SUBJECT)).startswith(b"250")
        (delivery,) = sink.wait_for_deliveries(1)
    assert delivery.content.count(b"X-Spam-Flag:") == 1
    assert strip_added_headers(delivery.content) == (
        b"Authentication-Results: mx.test;\r\n\tnone\r\n"
        + FOREIGN_RESULTS
        + GTUBE.replace(b"hello", b"[SPAM] " + SUBJECT)
    )
