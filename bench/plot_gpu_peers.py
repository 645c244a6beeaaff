#!/usr/bin/env python3
"""Draw docs/gpu-peers.png from the table in docs/performance.md that sets Quire beside vLLM. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW = re.compile(r"^\|([^|]*)\|([^|]*)\| [\d,]+ \| (\d+)% \| [\d,]+ \| (\d+)% \|$", re.MULTILINE)


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text())
    labels = []
    model = ""
    for name, workload, _, _ in rows:
        model = name.strip() or model
        labels.append(f"{model}: {workload.strip()}")
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplots()
    for column, shift, label, colour in ((2, -0.2, "Quire, H200", "tab:blue"), (3, 0.2, "vLLM 0.26, H100", "silver")):
        places = [index + shift for index in range(len(rows))]
        axes.barh(places, [int(row[column]) for row in rows], height=0.4, label=label, color=colour)
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="Share of the card's limit, %")
    figure.legend(loc="outside upper right", ncols=2)
    figure.savefig(DOCS / "gpu-peers.png")


if __name__ == "__main__":
    main()
