"""The figures at /metrics, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from asrkit.serving._limits import Slots

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """One server's counters. No label holds anything that a client wrote."""

    def __init__(self, requests: Slots, streams: Slots) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.answers = Counter(
            "asrkit_requests", "Uploads and streams that ended.", ["route", "status"], registry=own
        )
        self.request_seconds = Histogram(
            "asrkit_request_seconds",
            "From the end of an upload to its transcript.",
            buckets=_SECONDS,
            registry=own,
        )
        self.audio_seconds = Counter("asrkit_audio_seconds", "Audio transcribed.", registry=own)
        self.batch_rows = Histogram(
            "asrkit_batch_rows", "Clips or windows in a batch.", buckets=_ROWS, registry=own
        )
        queued = Gauge("asrkit_queued_requests", "Uploads that await an answer.", registry=own)
        queued.set_function(lambda: requests.taken)
        Gauge("asrkit_open_streams", "Live streams.", registry=own).set_function(
            lambda: streams.taken
        )
