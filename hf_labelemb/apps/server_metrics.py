"""The server's Prometheus metrics. None of them holds a text."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """Only the event loop's thread counts, so the answers are counted without a lock."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.seconds = Histogram(
            "labelemb_request_seconds",
            "Time from a request's headers to its reply.",
            ["route", "status"],
            registry=self.registry,
            buckets=_SECONDS,
        )
        self.timers: dict[tuple[str, int], Any] = {}
        self.answers: dict[tuple[str, Any, bool], int] = {}
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if (route, status) not in self.timers:
            self.timers[route, status] = self.seconds.labels(route, status)
        self.timers[route, status].observe(seconds)

    def count_answer(self, task: str, label: Any, abstained: bool) -> None:
        self.answers[task, label, abstained] = self.answers.get((task, label, abstained), 0) + 1

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily("labelemb_answers", "Texts, by best label.", labels=["task", "label", "abstained"])
        for (task, label, abstained), count in self.answers.items():
            family.add_metric([task, str(label), str(abstained).lower()], count)
        yield family

    def page(self) -> bytes:
        return generate_latest(self.registry)
