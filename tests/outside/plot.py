"""`python plot.py RATIOS PATH`: a dot for each cell of the benchmarks' tables."""

import json
import sys

import numpy as np
from matplotlib import pyplot

ratios, goal = json.loads(sys.argv[1]), 2
figure, axes = pyplot.subplots(figsize=(9, 0.9 + 0.36 * len(ratios)), layout="constrained")
for line, own in enumerate(map(np.array, ratios.values())):
    spread = np.random.default_rng(0).uniform(-0.22, 0.22, len(own))
    colours = np.select([own < 1, own < goal], ["#c0392b", "#d98e04"], "#1f7a5c")
    axes.scatter(own, line + spread, c=colours, s=22, alpha=0.8, linewidths=0)
axes.axvline(1, color="#555555", linewidth=1)
axes.axvline(goal, color="#555555", linewidth=1, linestyle=":")
axes.set_xscale("log", base=2)
axes.xaxis.set_major_formatter("{x:g}x")
axes.set_xlabel("Roost's speed over the fastest peer's. The dotted line is the goal.")
axes.set_yticks(range(len(ratios)), ratios)
axes.invert_yaxis()
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[2], dpi=110)
