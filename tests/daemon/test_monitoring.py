import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from mailfilter.core.metrics import Counter
from mailfilter.core.shipped import get_shipped_path
from mailfilter.daemon.exporter import DaemonCollector
from mailfilter.daemon.shared_metrics import LABEL_VALUES
from mailfilter.daemon.shared_state import SharedState
from tests.harness.clients import send_message
from tests.harness.corpora import ROOT
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM
from tests.harness.system import find_free_port, is_listening, wait_until


def run_promtool(*arguments, stdin=""):
    require_programs("promtool")
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_the_metrics_are_well_formed(start_daemon):
    deployment = start_daemon()
    send_message(deployment.get_address("smtp"), SAMPLE_HAM)
    assert run_promtool("check", "metrics", stdin=deployment.fetch_url("/metrics")[1]) == (0, "")


def test_each_alert_fires():
    status, output = run_promtool("test", "rules", Path(__file__).parents[1] / "data" / "alerts_test.yml")
    assert status == 0, output


@pytest.fixture
def query_prometheus(start_daemon, tmp_path):
    require_programs("prometheus")
    deployment, port = start_daemon(), find_free_port()
    job = get_shipped_path("config/monitoring/scrape.yml").read_text()
    (tmp_path / "p.yml").write_text(
        job.replace("127.0.0.1:9725", str(deployment.get_address("metrics"))).replace("15s", "1s")
    )
    shutil.copy(get_shipped_path("config/monitoring/alerts.yml"), tmp_path)
    options = [
        f"--config.file={tmp_path}/p.yml",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with subprocess.Popen(["prometheus", *options], stderr=subprocess.DEVNULL) as server:

        def run_query(expression):
            send_message(deployment.get_address("smtp"), SAMPLE_SPAM)  # rates need traffic between scrapes
            url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            try:
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
                    return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]
            except urllib.error.HTTPError as error:
                assert error.code == 503, error.read()  # still starting
                return []

        try:
            wait_until(lambda: is_listening(port))
            yield run_query
        finally:
            server.kill()


def test_every_dashboard_query_has_data(query_prometheus):
    panels = json.loads(get_shipped_path("config/monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    wait_until(lambda: sum(query_prometheus("rate(mailfilter_messages_total[1m])")) > 0)
    for query in queries:
        values = query_prometheus(query.replace("$instance", ".*").replace("$__rate_interval", "1m"))
        assert values and not any(map(math.isnan, values)), query
    assert query_prometheus('up{job="mailfilter"}') == [1]


def test_every_metric_and_label_is_documented():
    families = DaemonCollector(SharedState(), 1).collect()
    metrics = {family.name + "_total" * (family.type == "counter") for family in families}
    label_values = {*LABEL_VALUES[Counter.MESSAGES]["action"], *LABEL_VALUES[Counter.ERRORS]["kind"]}
    first_cells = re.findall(r"(?m)^\|([^|]*)\|", (ROOT / "docs/monitoring.md").read_text())
    assert set(re.findall("`([^`]+)`", "".join(first_cells))) == metrics | label_values | {"action", "kind"}
    for name in ("alerts.yml", "dashboard.json"):
        used = re.findall(r"mailfilter_\w+", (ROOT / "config/monitoring" / name).read_text())
        assert {metric.removesuffix("_bucket") for metric in used} <= metrics
