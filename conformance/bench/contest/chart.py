"""Draws a table as one group of bars for each column."""

from html import escape

from .report import Table, show

WIDTH, LABEL, BAR, ROW = 300, 70, 170, 20
PER_LINE = 3
# Readable on a light page and on a dark one.
TEXT, OWN, OTHER = "#768390", "#2f81f7", "#adb5bd"


def draw(table: Table, own: str) -> str:
    columns = list(table[own])
    height = (len(table) + 2) * ROW
    parts = []
    for place, column in enumerate(columns):
        left, top = place % PER_LINE * WIDTH, place // PER_LINE * height + ROW
        longest = max(row[column] for row in table.values())
        parts.append(f'<text x="{left}" y="{top}" font-weight="600">{escape(column)}</text>')
        for line, (name, row) in enumerate(table.items(), 1):
            y, length = top + line * ROW, round(max(row[column], 0) / longest * BAR)
            colour = OWN if name == own else OTHER
            parts += [
                f'<text x="{left}" y="{y}">{escape(name)}</text>',
                f'<rect x="{left + LABEL}" y="{y - 11}" width="{length}" height="13" rx="2" fill="{colour}"/>',
                f'<text x="{left + LABEL + length + 5}" y="{y}">{show(row[column])}</text>',
            ]
    box = f"0 0 {PER_LINE * WIDTH} {-(-len(columns) // PER_LINE) * height}"
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'{opening} fill="{TEXT}">', *parts, "</svg>\n"])
