"""Gathers the rounds' figures, prints them as tables, and keeps the list of missed targets."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

Subject = TypeVar("Subject")
# Figures by row, then by column.
Table = dict[str, dict[str, float]]


@dataclass
class Report:
    rounds: int
    chart: Path | None
    missed: list[str] = field(default_factory=list)

    def compare(self, title: str, rows: Mapping[str, Subject], once: Callable[[Subject], dict[str, float]]) -> Table:
        """Measures each row in every round, with another going first each time. Returns the medians."""
        samples: dict[str, list[dict[str, float]]] = {name: [] for name in rows}
        names = list(rows)
        for turn in range(self.rounds):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(once(rows[name]))
        columns = list(samples[names[0]][0])
        print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        medians: Table = {}
        for name, rounds in samples.items():
            figures = {column: [one[column] for one in rounds] for column in columns}
            medians[name] = {column: statistics.median(values) for column, values in figures.items()}
            cells = (f"{show(statistics.median(of))} ({show(min(of))} to {show(max(of))})" for of in figures.values())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print()
        return medians

    def at_most(self, what: str, figure: float, limit: float) -> None:
        print(f"{'met' if figure <= limit else 'MISSED':>6}: {what} is {show(figure)}, against {show(limit)}")
        if figure > limit:
            self.missed.append(what)


def show(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.1f}" if abs(figure) >= 10 else f"{figure:.2f}"
