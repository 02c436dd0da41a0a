"""Prints the tables of docs/performance.md. Nothing else should be running."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks import (
    batches,
    console,
    dialects,
    explanations,
    footprint,
    grpc_predict,
    invoke,
    scale,
    texts,
    throughput,
)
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


def each_dialect(folder, options):
    timing, others = (
        (options.seconds, options.rounds),
        ["TF Serving", "columnar", "Open Inference", "binary"],
    )
    with Installation(folder / "dialects") as roost:
        head("Model", "Rows on connections", "Vertex /s", *others)
        for name in ("dense", "mlp"):
            throughput.deploy(roost, name, workload := WORKLOADS[name](folder))
            for load in map(LOADS.get, options.loads):
                rows = np.array(workload.rows[: load.rows])
                found = dialects.side_by_side(roost, name, rows, load.connections, *timing)
                base = found["Vertex"]["per_second"]
                row(
                    name,
                    load,
                    f"{base:,.0f}",
                    *(f"{base / found[d]['per_second'] - 1:+.0%}" for d in others),
                )
        print()
        head("Pixels", "Dialect", "Body, MB", "p50 ms", "MB/s")
        roost.run_json("deploy", folder / "image", "--endpoint", "image")
        for pixels, image in dialects.images().items():
            for dialect, found in dialects.side_by_side(roost, "image", image, 1, *timing).items():
                size, time = found["bytes"] / 1e6, found["p50_ms"]
                row(pixels, dialect, f"{size:.1f}", f"{time:.2f}", f"{1000 * size / time:.0f}")
    print()


def beside_shap(folder, options):
    seconds = options.seconds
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


def each_group(folder, options):
    for group in GROUPS.values():
        if names := [make.__name__ for make in group if make.__name__ in options.models]:
            beside_mosec(folder, names, options)


def beside_direct_calls(folder, options):
    head("What", "Direct", "By invoke")
    with Installation(folder / "invoke") as roost:
        for cells in invoke.measure(roost, folder, options.seconds, options.rounds):
            row(*cells)
    print()


def beside_grpcio(folder, options):
    head("Model", "Rows on open calls", "Roost /s", "grpcio /s", "Ratio")
    loads = [LOADS[name] for name in options.loads]
    with Installation(folder / "grpc") as roost:
        for name in (name for name in ("logreg", "xgb", "mlp") if name in options.models):
            throughput.deploy(roost, name, workload := WORKLOADS[name](folder))
            for load, ours, theirs in grpc_predict.compare(
                roost, name, workload, loads, options.seconds, options.rounds
            ):
                row(name, load, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x")
    print()


def beside_pandas(folder, options):
    head("Model", "Roost, s", "MB", "pandas, s", "MB", "Ratio")
    python = batches.peer_python(folder / "pandas")
    with Installation(folder / "batches") as roost:
        for name in (name for name in ("logreg", "xgb") if name in options.models):
            ours, our_mb, theirs, their_mb = batches.compare(
                roost, python, WORKLOADS[name](folder), options.batch_rows, folder, options.rounds
            )
            ratio = f"{theirs / ours:.1f}x"
            row(name, f"{ours:.1f}", f"{our_mb:,.0f}", f"{theirs:.1f}", f"{their_mb:,.0f}", ratio)
    print()


def beside_infinity(folder, options):
    head("Model", "Load", "Roost, texts /s", "Peer", "Ratio")
    with Installation(folder / "texts") as roost:
        encoders = list(texts.encoders(roost, folder, options.seconds, options.rounds))
        for *labels, ours, theirs in [*encoders, texts.generation(roost, options.rounds)]:
            row(*labels, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x")
    print()


def at_rest(folder, options):
    head("What", "Measured")
    for label, figure in footprint.measure(folder):
        row(label, figure)


def at_scale(folder, options):
    head("What", "Measured")
    for cells in scale.measure(folder, options.seconds, options.rounds):
        row(*cells)


def each_page(folder, options):
    head("Page", "ms")
    for cells in console.measure(folder):
        row(*cells)


def over_time(folder, options):
    head("Minute", "Million requests", "PSS, MB")
    for cells in scale.soak(folder, options.soak_minutes):
        row(*cells)


TABLES = {
    "throughput": each_group,
    "dialects": each_dialect,
    "explanations": beside_shap,
    "invoke": beside_direct_calls,
    "grpc": beside_grpcio,
    "batches": beside_pandas,
    "texts": beside_infinity,
    "footprint": at_rest,
    "scale": at_scale,
    "console": each_page,
    "soak": over_time,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--batch-rows", type=int, default=5_000_000)
    parser.add_argument("--soak-minutes", type=int, default=10)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=LOADS)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if {*options.only} & {"throughput", "dialects", "invoke"} and not shutil.which("wrk"):
        parser.error("the load comes from wrk: install it first")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            TABLES[name](Path(folder), options)


if __name__ == "__main__":
    main()
