"""Prints tables in Markdown, and remembers their ratios for the plot."""

import json
from collections import defaultdict

from tests.support.environments import environment_with, run_outside


class Report:
    def __init__(self):
        self._ratios = defaultdict(list)

    def head(self, *titles):
        print()
        self.row(*titles)
        self.row(*["---"] * len(titles))

    def row(self, *cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def ratio(self, kind, ours, theirs):
        """The cell for two rates."""
        self._ratios[kind].append(ratio := ours / theirs)
        return f"{ratio:.1f}x"

    def plot(self, folder, path):
        python = environment_with(folder / "plotting", "matplotlib")
        run_outside(python, "plot.py", json.dumps(self._ratios), path)
