"""Arrange the figures as the tables that the terminal, the JSON and the report all show."""

from dataclasses import dataclass

from duplexlm.bench.results import MEASURES, Figure, Outcome, measure

_SCORES = ("End-of-turn score", "Cut-in score")
_BY_SET = ("Clean turns", "Pauses held", "Median gap")
_FORMATS = {"share": (100, 0, "%"), "seconds": (1000, 0, " ms"), "count": (1, 0, ""),
            "rate": (100, 1, "%"), "opinion": (1, 2, "")}  # fmt: skip


@dataclass(frozen=True)
class Table:
    title: str
    rows: dict[str, dict[str, Figure]]  # by row, then by system

    @property
    def systems(self) -> list[str]:
        return list(next(iter(self.rows.values())))


def tabulate(outcomes: list[Outcome], systems: list[str]) -> list[Table]:
    """Real and synthetic speech never share a figure."""
    outcomes = [outcome for outcome in outcomes if outcome.system in systems]
    lines = list(dict.fromkeys(outcome.line for outcome in outcomes))
    if not lines:
        return []
    on = {line: [outcome for outcome in outcomes if outcome.line == line] for line in lines}
    first = on[lines[0]]
    sets = {o.set: [other for other in first if other.set == o.set] for o in first}
    layouts = {
        "scores by line": [
            (f"{name}, {line}", name, on[line])
            for name in (*_SCORES, "Clean turns")
            for line in lines
        ],
        f"{lines[0]} line, by set": [
            (f"{name}, {set_name}", name, part)
            for name in _BY_SET
            for set_name, part in sets.items()
        ],
        f"{lines[0]} line, all sets": [
            (name, name, first) for name in MEASURES if name not in _SCORES
        ],
    }
    tables = []
    for origin in ("real", "synthetic"):
        for title, layout in layouts.items():
            rows = {
                label: {
                    s: measure(name, [o for o in part if o.system == s], origin) for s in systems
                }
                for label, name, part in layout
            }
            rows = {
                k: row for k, row in rows.items() if any(f.value is not None for f in row.values())
            }
            if rows:
                tables.append(Table(f"{origin.capitalize()} speech: {title}", rows))
    return tables


def cell(figure: Figure) -> tuple[str, str]:
    """The value with its denominator, and its interval."""
    if figure.value is None:
        return "-", ""
    scale, digits, unit = _FORMATS.get(figure.unit, (1, 1, ""))
    sign = "+" if figure.unit == "seconds" else ""
    basis = f"n={figure.of}" if figure.count is None else f"{figure.count}/{figure.of}"
    value = f"{figure.value * scale:{sign}.{digits}f}{unit}{'*' * figure.indicative} {basis}"
    return value, " to ".join(f"{edge * scale:.{digits}f}" for edge in figure.interval or ())
