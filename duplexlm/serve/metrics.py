"""What `/metrics` gives Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_TICKS_S = (0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12, 0.24, 1)
_DELEGATIONS_S = (0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"duplexlm_{name}", about, labels, registry=registry)

        def seconds(name: str, about: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"duplexlm_{name}_seconds", about, buckets=buckets, registry=registry)

        self.tick = seconds("tick", "One step of the model, for a batch", _TICKS_S)
        self.frame = seconds(
            "frame", "From when a frame is due until its reply is queued", _TICKS_S
        )
        self.delegation = seconds(
            "delegation", "From a request to its answer's end", _DELEGATIONS_S
        )
        self.late = counter("late_ticks", "Steps that took over 80 ms")
        self.dropped = counter("dropped_frames", "Frames of input that were too stale to be heard")
        self.errors = counter("errors", "Failures of the LLM, recognition or the voice")
        self.early = counter(
            "early_requests", "LLM requests made before the user's turn had ended", "outcome"
        )
        self.calls = counter("calls", "Connections that were let in", "route")
        self.refused = counter("refused", "Connections that were turned away", "reason")
        self.hangups = counter("hangups", "Calls that the server ended", "reason")
        self.open = Gauge("duplexlm_conversations", "Slots in use", registry=registry)
        self.free = Gauge("duplexlm_free_slots", "Slots that can be had", registry=registry)
