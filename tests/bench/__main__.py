"""Runs benchmarks by name, prints their tables and keeps the figures in .build/bench/results.json."""

import sys
import time
import traceback
from importlib import import_module
from importlib.util import find_spec

import click

from tests.bench import chart, report
from tests.bench.rig import Bench

# Each is a module here, whose `run(bench)` yields tables.
MEASURED = [
    "drain", "drain_large", "slow_provider", "memory", "enqueue", "bulk", "latency", "startup", "group", "settle",
    "history", "senders", "rate_limit", "ses", "fairness", "scheduled", "attachments", "features",
]  # fmt: skip
# These have a `run()` that sets itself up and prints its own figures.
STANDALONE = ["links", "support"]
NAMES = [name for name in (*MEASURED, *STANDALONE, "soak") if find_spec(f"tests.bench.{name}")]


@click.command(epilog="Example: make bench ARGS='drain settle --scale 0.1'")
@click.argument("names", nargs=-1, type=click.Choice([*NAMES, "all", "chart"]))
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies every size.")
@click.option("--repeat", type=click.IntRange(1), default=3, help="Runs to take each median from.")
@click.option("--no-peers", is_flag=True, help="Measure sendledger alone.")
@click.option("--minutes", type=click.FloatRange(1), default=20.0, help="How long the soak lasts.")
def main(names, scale, repeat, no_peers, minutes):
    """Measure sendledger. With no name: drain.

    `all` is everything but the soak. `chart` draws docs/images/speed.svg from the latest figures.
    """
    everything = [name for name in NAMES if name != "soak"]
    wanted = [each for name in names or ["drain"] for each in (everything if name == "all" else [name])]
    failed = []
    for name in dict.fromkeys(wanted):
        began = time.monotonic()
        try:
            if name == "chart":
                print(f"Wrote {chart.draw(report.load())}")
            elif name in STANDALONE:
                import_module(f"tests.bench.{name}").run()
            else:
                with Bench(scale, repeat, not no_peers, minutes) as bench:
                    report.publish(name, bench, import_module(f"tests.bench.{name}").run(bench))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"({name} took {time.monotonic() - began:.0f} s)\n", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
