"""/metrics and /healthz, from a process of their own, so that they answer while workers hang."""

import socket
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, product

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from mailfilter.core.metrics import Counter, Histogram
from mailfilter.daemon.shared_metrics import BUCKET_BOUNDS, LABEL_VALUES, Gauge
from mailfilter.daemon.shared_state import SharedState

_DESCRIPTIONS: dict[Counter | Histogram, str] = {
    Counter.MESSAGES: "Messages scanned.",
    Counter.SIGNALS: "Messages by each name in their tests.",
    Counter.ERRORS: "Failures, by kind.",
    Counter.MODEL_RELOADS: "Changes of the model file, by whether the new file loaded.",
    Counter.LEARNED: "Feedback that changed the store.",
    Counter.QUARANTINE_WRITES: "Attempts to write a message to the quarantine.",
    Counter.OUTBOUND_BURSTS: "Bursts of spam or of recipients from one login.",
    Counter.HISTORY_ROWS_DROPPED: "Scanned messages that are missing from the history.",
    Counter.LOG_LINES_DROPPED: "Log lines that stderr did not take.",
    Histogram.SCAN_SECONDS: "Time to parse and score a message.",
    Histogram.RELAY_SECONDS: "Time from DATA to the next hop's final reply.",
    Histogram.SCORE: "Scores given.",
}


class DaemonCollector(Collector):
    def __init__(self, shared: SharedState, probe_timeout: float) -> None:
        self._shared, self._probe_timeout = shared, probe_timeout

    def count_scoring_workers(self) -> int:
        return self._shared.heartbeats.count_scoring_workers(self._probe_timeout)

    def collect(self) -> Iterator[Metric]:
        compute_total = self._shared.metrics.compute_total
        for counter, label_values in LABEL_VALUES.items():
            family = CounterMetricFamily(f"mailfilter_{counter}", _DESCRIPTIONS[counter], labels=list(label_values))
            for labels in product(*label_values.values()):
                family.add_metric(list(map(str, labels)), compute_total(counter, labels))
            yield family
        for name, bounds in BUCKET_BOUNDS.items():
            counts = accumulate(compute_total(name, index) for index in range(len(bounds) + 1))
            buckets = list(zip([*map(str, bounds), "+Inf"], counts, strict=True))
            histogram = HistogramMetricFamily(f"mailfilter_{name}", _DESCRIPTIONS[name], buckets)
            # The library omits these two samples if a bucket bound is negative, as for scores.
            histogram.add_sample(f"mailfilter_{name}_count", {}, buckets[-1][1])
            histogram.add_sample(f"mailfilter_{name}_sum", {}, compute_total(name))
            yield histogram
        yield from self._collect_gauges()

    def _collect_gauges(self) -> Iterator[Metric]:
        totals = {gauge: self._shared.metrics.compute_total(gauge) for gauge in Gauge}
        model_age = time.time() - totals[Gauge.MODEL_CREATED] if totals[Gauge.MODEL_CREATED] else 0
        pending_count = max(totals[Gauge.STORE_REVISION] - totals[Gauge.MODEL_REVISION], 0)
        is_failing = min(totals[Gauge.MODEL_LOAD_FAILING], 1)
        for name, description, value in (
            ("model_age_seconds", "Time since the deployment's model was fitted; 0 without one.", model_age),
            ("model_ham_messages", "The deployment's own ham in the model.", totals[Gauge.MODEL_HAM]),
            ("model_spam_messages", "The deployment's own spam in the model.", totals[Gauge.MODEL_SPAM]),
            ("model_file_broken", "1 while any process cannot load the model file.", is_failing),
            ("pending_changes", "Changes to the store that the model lacks.", pending_count),
            ("last_lesson_timestamp_seconds", "When the store last changed.", totals[Gauge.STORE_CHANGED]),
            ("open_connections", "Open client connections.", totals[Gauge.OPEN_CONNECTIONS]),
            ("scoring_workers", "Workers that recently scored a probe message.", self.count_scoring_workers()),
        ):
            yield GaugeMetricFamily(f"mailfilter_{name}", description, value)


def serve_metrics(listener: socket.socket, collector: DaemonCollector) -> None:
    registry = CollectorRegistry()
    registry.register(collector)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status, body = 200, generate_latest(registry)
            elif path == "/healthz":
                status, body = (200, b"ok\n") if collector.count_scoring_workers() else (503, b"no worker is scoring\n")
            else:
                status, body = 404, b"try /metrics or /healthz\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            pass  # a scraper that disconnects is not an error of the daemon

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    server.serve_forever(poll_interval=3600)
