"""All that the daemon's processes share. Each process has a slot, which a later process may reuse."""

from mailfilter.core.config import MAX_WORKERS
from mailfilter.daemon.heartbeats import Heartbeats
from mailfilter.daemon.poison_messages import PoisonMessages
from mailfilter.daemon.shared_metrics import SharedMetrics

SLOT_COUNT = 4 * MAX_WORKERS  # workers from before a reload keep their slots until they exit
SUPERVISOR_SLOT = 0


class SharedState:
    def __init__(self) -> None:
        self.metrics = SharedMetrics(SLOT_COUNT)
        self.heartbeats = Heartbeats(SLOT_COUNT)
        self.poison_messages = PoisonMessages(SLOT_COUNT)

    def release_slot(self, slot: int) -> None:
        self.metrics.get_row(slot).clear_gauges()
        self.heartbeats.clear_slot(slot)
        self.poison_messages.record_worker_exit(slot)
