"""Prints the tables of docs/performance.md. Nothing else should be running."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from tests.benchmarks import explanations, footprint, throughput
from tests.benchmarks.throughput import LOADS
from tests.benchmarks.workloads import GROUPS, WORKLOADS
from tests.support.installation import Installation


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def figures(result):
    return f"{result['per_second']:,.0f}", f"{result['p50_ms']:.2f} / {result['p99_ms']:.2f}"


def beside_mosec(folder, names, options):
    latency = "p50 / p99 ms"
    head("Model", "Rows on connections", "Roost /s", latency, "mosec /s", latency, "Best", "Ratio")
    ratios = []
    with Installation(folder / names[0]) as roost:
        for name in names:
            workload = WORKLOADS[name](folder)
            server = throughput.deploy(roost, name, workload)
            for load in map(LOADS.get, options.loads):
                ours, theirs, (workers, batch) = throughput.compare(
                    server, workload, load, options.seconds, options.rounds
                )
                ratios.append(ours["per_second"] / theirs["per_second"])
                best = f"w{workers} b{batch}"
                row(name, load, *figures(ours), *figures(theirs), best, f"{ratios[-1]:.1f}x")
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x\n")


def beside_shap(folder, seconds):
    head("Model", "Rows", "Roost, ms", "TreeExplainer, ms", "Ratio")
    for name, size, ours, theirs in explanations.quietly(explanations.exact(folder, seconds)):
        row(name, size, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}x")
    print()
    head("Model", "Rows", "Roost, ms", "Error", "PermutationExplainer, ms", "Error", "Ratio")
    with Installation(folder / "explanations") as roost:
        timed = explanations.quietly(explanations.sampled(roost, folder, seconds))
        for name, size, ours, theirs, *errors in timed:
            own, other = (f"{error:.1%}" for error in errors)
            row(name, size, f"{ours:,.2f}", own, f"{theirs:,.2f}", other, f"{theirs / ours:.1f}x")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["throughput", "explanations", "footprint"])
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "throughput"):
            if not shutil.which("wrk"):
                parser.error("the load comes from wrk: install it first")
            for group in GROUPS.values():
                if names := [make.__name__ for make in group if make.__name__ in options.models]:
                    beside_mosec(Path(folder), names, options)
        if options.only in (None, "explanations"):
            beside_shap(Path(folder), options.seconds)
        if options.only in (None, "footprint"):
            head("What", "Measured")
            for label, figure in footprint.measure(Path(folder)):
                row(label, figure)


if __name__ == "__main__":
    main()
