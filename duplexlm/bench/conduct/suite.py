"""Choose these suites' conversations, and arrange what they found as tables."""

from duplexlm.bench.answers.probes import Probe
from duplexlm.bench.answers.suite import Answered
from duplexlm.bench.conduct import asides, groups, long, orders, speaking_up
from duplexlm.bench.results import Figure, median_latency, passes, resampled
from duplexlm.bench.tables import Table

_TITLES = ("Groups", "Asides", "Orders", "Speaking up", "Long conversations")


def choose_probes(suites: list[str], limit: int | None, split: str) -> list[Probe]:
    chosen = groups.probes(limit, split) if "groups" in suites else []
    others = {"asides": asides, "orders": orders, "speaking-up": speaking_up, "long": long}
    return chosen + [
        p for name, suite in others.items() if name in suites for p in suite.probes(limit)
    ]


def tabulate_conduct(outcomes: list[Answered]) -> list[Table]:
    """A row for each kind of trial. Those whose names agree up to a colon stand together."""
    tables = []
    for title in _TITLES:
        part = [outcome for outcome in outcomes if outcome.set == title]
        labels = [trial.moment for outcome in part for trial in outcome.trials]
        labels += [label for outcome in part for label in _figures(outcome)]
        systems = dict.fromkeys(outcome.system for outcome in part)
        rows = {
            label: {s: _figure(label, [o for o in part if o.system == s]) for s in systems}
            for label in sorted(dict.fromkeys(labels), key=lambda label: label.partition(":")[0])
        }
        tables += [Table(title, rows)] if rows else []
    return tables


def _figures(outcome: Answered) -> dict[str, float]:
    return {k: v for text in outcome.texts for k, v in text.get("figures", {}).items()}


def _figure(label: str, part: list[Answered]) -> Figure:
    for outcome in part:
        if label in _figures(outcome):
            return Figure(value=_figures(outcome)[label], unit="count", of=1)
    estimate = median_latency if label.startswith("Median") else passes
    groups = [o.trials for o in part if any(trial.moment == label for trial in o.trials)]
    return resampled(estimate(groups, label), len(groups))
