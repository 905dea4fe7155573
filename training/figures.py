"""Figures as the results page shows them."""

from collections.abc import Iterable

from scipy.stats import binomtest


def rate(count: int, total: int) -> str:
    """With Wilson's 95% interval."""
    low, high = binomtest(int(count), int(total)).proportion_ci(method="wilson")
    digits = int(total >= 1000)
    interval = f"{100 * low:.{digits}f} to {100 * high:.{digits}f}"
    return f"{count / total:.{digits}%} ({count}/{total}; {interval})"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["|" + "".join(f" {cell}".rstrip() + " |" for cell in row) for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
