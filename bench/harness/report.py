# SPDX-License-Identifier: Apache-2.0
"""The results, as Markdown tables that also read well on a terminal."""

import statistics
from collections.abc import Sequence

from .model import CEILING, GPUWIRE, PEER, Json

ROLES = (GPUWIRE, CEILING, PEER)
TARGET_HEAD = ("Work", "Target", "Measured", "Against", "Ratio", "Verdict")
SERIES_HEAD = ("Work", "Series", "Median", "Range", "CPU cores", "Data checked", "Best setting")


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(head, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in (head, rule, *rows)
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{number(value)}{'' if unit.startswith('%') else ' '}{unit}"


def target_cells(row: Json) -> list[str]:
    return [
        row["work"],
        row["target"],
        amount(row["measured"], row["unit"]),
        amount(row["against"], row["unit"]),
        "-"
        if row["ratio"] is None
        else f"{row['ratio']:.3f}"
        if row["ratio"] < 10
        else number(row["ratio"]),
        row["verdict"],
    ]


def by_work(suite: Json) -> dict[str, list[Json]]:
    """The series of each work: gpuwire's, the ceilings, then the peers."""
    groups: dict[str, list[Json]] = {series["work"]: [] for series in suite["series"]}
    for series in sorted(suite["series"], key=lambda s: (ROLES.index(s["role"]), s["name"])):
        groups[series["work"]].append(series)
    return groups


def cores(series: Json) -> float | None:
    """Of both processes."""
    values = [sample["cpu_cores"] for sample in series["samples"] if "cpu_cores" in sample]
    return statistics.median(values) if values else None


def series_cells(series: Json) -> list[str]:
    if series["problem"]:
        return [series["name"], series["problem"], "-", "-", "-", "-"]
    values = [sample["value"] for sample in series["samples"]]
    used = cores(series)
    return [
        series["name"],
        amount(series["median"], series["unit"]),
        f"{number(min(values))} to {number(max(values))}",
        "-" if used is None else f"{used:.1f}",
        "yes" if series["checks_data"] else "no",
        series["setting"] or "-",
    ]


def notes(series: Json) -> list[str]:
    name = series["name"]
    if series["problem"]:
        return [f"- {name}: {series['problem']}: {series['cause']}"]
    versions = {sample["version"] for sample in series["samples"] if "version" in sample}
    return [
        *([f"- {series['note']}"] if series["note"] else []),
        *(f"- {name} is version {version}." for version in versions),
        *(
            f"- {name}: left out {setting}: {outcome}"
            for setting, outcome in series["tried"].items()
            if isinstance(outcome, str)
        ),
    ]


def render_machine(suite: Json) -> str:
    machine = suite["machine"]
    return (
        f"gpuwire {machine['gpuwire']} on {', '.join(machine['cards']) or 'no GPU'}; "
        f"{machine['cpu']}, {machine['cores']} cores; Linux {machine['kernel']}. "
        f"Medians of {suite['repeats']}."
    )


def render_suite(name: str, suite: Json, with_targets: bool = True) -> str:
    targets = [target_cells(row) for row in suite["rows"] if with_targets]
    figures = [
        ["" if index else work, *series_cells(series)]
        for work, group in by_work(suite).items()
        for index, series in enumerate(group)
    ]
    parts = [
        f"## {name}",
        render_machine(suite),
        table(TARGET_HEAD, targets) if targets else "",
        table(SERIES_HEAD, figures),
        "\n".join(dict.fromkeys(note for series in suite["series"] for note in notes(series))),
    ]
    return "\n\n".join(filter(None, parts))


def render(suites: Json, with_targets: bool = True) -> str:
    parts = (render_suite(name, suite, with_targets) for name, suite in suites.items())
    return "\n\n".join(parts) + "\n"
