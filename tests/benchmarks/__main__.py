"""Prints the tables of docs/performance.md. Nothing else should be running."""

import argparse
import os
import shutil
import tempfile
from itertools import groupby
from pathlib import Path

from tests.benchmarks import (
    batches,
    budget,
    console,
    explanations,
    footprint,
    grpc_predict,
    invoke,
    large,
    scale,
    texts,
    throughput,
    ways,
)
from tests.benchmarks.loads import LOADS
from tests.benchmarks.peer_environments import python_for
from tests.benchmarks.report import Report
from tests.benchmarks.workloads import GROUPS, WORKLOADS
from tests.support import cluster
from tests.support.installation import Installation

ONE_OF_EACH_RUNTIME = ("xgb", "neighbours", "mlp", "dense", "torch")


class Bench(Report):
    def __init__(self, folder, options):
        super().__init__()
        self.folder, self.options = folder, options
        self.timing = options.seconds, options.rounds

    def roost(self, name):
        shared = str(self.folder / "environments")
        return Installation(self.folder / "homes" / name, ROOST_ENVIRONMENTS=shared)

    def workloads(self, names):
        return (
            (name, WORKLOADS[name](self.folder)) for name in names if name in self.options.models
        )

    def loads(self, *names):
        return [LOADS[name] for name in names if name in self.options.loads]

    def figures(self, measured):
        self.head("What", "Measured")
        for cells in measured:
            self.row(*cells)


def _rate_and_times(result):
    rate = result["per_second"]
    return f"{rate:,.{int(rate < 100)}f}", f"{result['p50_ms']:,.2f} / {result['p99_ms']:,.2f}"


def beside_mosec(bench):
    times = "p50 / p99 ms"
    bench.head(
        "Model", "Rows on connections", "Roost /s", times, "mosec /s", times, "Best", "Ratio"
    )
    for kind, group in GROUPS.items():
        loads = {make.__name__: own for make, own in group.items()}
        for name, workload in bench.workloads(loads):
            with bench.roost(name) as roost:
                server = throughput.deploy(roost, name, workload)
                for load in bench.loads(*loads[name]):
                    *both, best = throughput.compare(server, workload, load, *bench.timing)
                    ratio = bench.ratio(kind, *(each["per_second"] for each in both))
                    ours, theirs = map(_rate_and_times, both)
                    bench.row(name, load, *ours, *theirs, best, ratio)


def where_time_goes(bench):
    bench.head("Model", "Rows on connections", "Server", "/s", "wrk, µs", "Kernel", "The rest")
    with bench.roost("budget") as roost:
        for name, workload in bench.workloads(["xgb"]):
            server = throughput.deploy(roost, name, workload)
            for load in bench.loads("many", "crowd"):
                for label, rate, *spent in budget.compare(
                    server, workload, load, bench.options.rounds
                ):
                    bench.row(name, load, label, f"{rate:,.0f}", *(f"{us:.1f}" for us in spent))


def across_hosts(bench):
    if not cluster.IS_POSSIBLE:
        print("\nThe cluster is left out: it needs root, and the programs that .ci/run installs.")
        return
    bench.head("Model", "Rows on connections", "One machine /s", "Cluster /s", "Share")
    with bench.roost("alone") as alone, cluster.Cluster() as hosts:
        for name, workload in bench.workloads(["xgb"]):
            servers = [throughput.deploy(each, name, workload) for each in (alone, hosts)]
            for load in bench.loads("single", "many", "bulk"):
                near, far = (
                    each["per_second"]
                    for each in throughput.in_turns(servers, workload, load, *bench.timing)
                )
                bench.row(name, load, f"{near:,.0f}", f"{far:,.0f}", f"{far / near:.0%}")


def each_way(bench):
    bench.head("Model", "Rows on connections", *ways.WAYS)
    with bench.roost("ways") as roost:
        for name, workload in bench.workloads(ONE_OF_EACH_RUNTIME):
            throughput.deploy(roost, name, workload)
            for load in bench.loads("many", "bulk"):
                rates = ways.compare(roost, name, workload, load, *bench.timing)
                bench.row(name, load, *(bench.ratio("Dialects and TLS", *pair) for pair in rates))


def an_image(bench):
    bench.head("Pixels", "Dialect", "Body, MB", "p50 ms", "MB/s")
    WORKLOADS["dense"](bench.folder)
    with bench.roost("image") as roost:
        roost.run_json("deploy", bench.folder / "image", "--endpoint", "image")
        for *labels, size, time in ways.images(roost, *bench.timing):
            bench.row(*labels, f"{size:.1f}", f"{time:.2f}", f"{1000 * size / time:.0f}")


def beside_tree_explainer(bench):
    bench.head("Model", "Rows", "Roost, ms", "TreeExplainer, ms", "Ratio")
    for name, workload in bench.workloads(explanations.EXACT):
        timed = explanations.exact(name, workload, bench.folder, *bench.timing)
        for *labels, ours, theirs in explanations.quietly(timed):
            ratio = bench.ratio("Explanations", theirs, ours)
            bench.row(*labels, f"{ours:,.3f}", f"{theirs:,.3f}", ratio)


def _explained(bench, measure, names):
    """Each row of a table, with its model's name. Models that can share a peer's process do."""
    with bench.roost("explanations") as roost:
        workloads = bench.workloads(names)
        for python, some in groupby(workloads, lambda each: python_for(each[0], bench.folder)):
            with explanations.peer_in(python) as peer:
                for name, workload in some:
                    for cells in measure(roost, peer, name, workload, *bench.timing):
                        yield name, *cells


def beside_permutations(bench):
    bench.head("Model", "Rows", "Roost, ms", "Error", "PermutationExplainer, ms", "Error", "Ratio")
    timed = _explained(bench, explanations.sampled, explanations.SAMPLED)
    for name, size, ours, theirs, *errors in timed:
        own, other = (f"{error:.1%}" for error in errors)
        ratio = bench.ratio("Explanations", theirs, ours)
        bench.row(name, size, f"{ours:,.2f}", own, f"{theirs:,.2f}", other, ratio)


def beside_gradients(bench):
    bench.head("Model", "Rows", "Roost, ms", "Peer, ms", "Best", "Ratio")
    timed = _explained(bench, explanations.gradients, explanations.GRADIENTS)
    for name, size, ours, theirs, best in timed:
        ratio = bench.ratio("Explanations", theirs, ours)
        bench.row(name, size, f"{ours:,.2f}", f"{theirs:,.2f}", best, ratio)


def beside_direct_calls(bench):
    bench.head("What", "Direct", "By invoke")
    with bench.roost("invoke") as roost:
        for cells in invoke.measure(roost, bench.folder, *bench.timing):
            bench.row(*cells)


def beside_grpcio(bench):
    bench.head("Model", "API", "Rows on open calls", "Client", "Roost /s", "grpcio /s", "Ratio")
    loads = bench.loads("single", "many", "bulk")
    with bench.roost("grpc") as roost:
        for name, workload in bench.workloads(("logreg", "xgb", "mlp")):
            throughput.deploy(roost, name, workload)
            for *labels, ours, theirs in grpc_predict.compare(
                roost, name, workload, loads, *bench.timing
            ):
                ratio = bench.ratio("gRPC", ours, theirs)
                bench.row(name, *labels, f"{ours:,.0f}", f"{theirs:,.0f}", ratio)


def beside_pandas(bench):
    bench.head("Model", "Format", "Rows", "Roost, s", "MB", "pandas, s", "MB", "Ratio")
    with bench.roost("batches") as roost:
        for name, workload in bench.workloads(batches.ROWS):
            python = python_for(name, bench.folder)
            for form, rows in batches.ROWS[name].items():
                ours, our_mb, theirs, their_mb = batches.compare(
                    roost, python, workload, form, rows, bench.folder, bench.options.rounds
                )
                figures = f"{ours:.1f}", f"{our_mb:,.0f}", f"{theirs:.1f}", f"{their_mb:,.0f}"
                bench.row(
                    name, form, f"{rows:,}", *figures, bench.ratio("Batch jobs", theirs, ours)
                )


def beside_infinity(bench):
    bench.head("Model", "Load", "Roost, texts /s", "Peer", "Ratio")
    with bench.roost("texts") as roost:
        encoders = list(texts.encoders(roost, bench.folder, *bench.timing))
        for *labels, ours, theirs in [*encoders, texts.generation(roost, bench.options.rounds)]:
            bench.row(*labels, f"{ours:,.0f}", f"{theirs:,.0f}", bench.ratio("Text", ours, theirs))


def a_large_artifact(bench):
    with bench.roost("large") as roost:
        bench.figures(large.measure(roost, bench.folder))


def each_page(bench):
    bench.head("Page or list", "ms")
    for cells in console.measure(bench.folder):
        bench.row(*cells)


def over_time(bench):
    bench.head("Minute", "Million requests", "PSS, MB")
    for cells in scale.soak(bench.folder, bench.options.soak_minutes):
        bench.row(*cells)


TABLES = {
    "throughput": beside_mosec,
    "budget": where_time_goes,
    "cluster": across_hosts,
    "ways": each_way,
    "image": an_image,
    "grpc": beside_grpcio,
    "invoke": beside_direct_calls,
    "exact": beside_tree_explainer,
    "sampled": beside_permutations,
    "gradients": beside_gradients,
    "batches": beside_pandas,
    "texts": beside_infinity,
    "footprint": lambda bench: bench.figures(footprint.measure(bench.folder)),
    "large": a_large_artifact,
    "scale": lambda bench: bench.figures(scale.measure(bench.folder, *bench.timing)),
    "console": each_page,
    "soak": over_time,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--soak-minutes", type=int, default=10)
    parser.add_argument("--plot", type=Path, help="where to draw the ratios")
    options = parser.parse_args()
    if not all(map(shutil.which, ["wrk", "h2load", "nginx"])):
        parser.error("it needs wrk, h2load and nginx: install them first")
    # Else each process that is timed from its start would compile its libraries again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "homes").mkdir()
        bench = Bench(Path(folder), options)
        for name in options.only:
            TABLES[name](bench)
        if options.plot:
            bench.plot(bench.folder, options.plot)


if __name__ == "__main__":
    main()
