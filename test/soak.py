"""Compares thousands of random graphs with ONNX Runtime: `python test/soak.py --graphs 5000`."""

import logging
import time

import click
from kit.random_graphs import compiled, evaluated, faults

MAX_FAULTS = 30


def isolated(seeds, run):
    """If a model of many graphs cannot be compiled or run, its halves are tried, down to the graphs at fault."""
    try:
        yield from faults(seeds, run)
    except Exception as error:
        halves = [seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]] if len(seeds) > 1 else []
        found = (fault for half in halves for fault in isolated(half, run))
        yield next(found, f"g{seeds[0]} (of {len(seeds)} together) raised {error!r:.300}")
        yield from found


@click.command(context_settings={"show_default": True})
@click.option("--graphs", default=5000)
@click.option("--first", default=0, help="The first seed. A fault in gN is seen again with --first N --graphs 1.")
@click.option("--batch", default=50, help="How many graphs are compiled as one model.")
@click.option(
    "--backends",
    "orders",
    multiple=True,
    default=["cpu", "portable", "npu,dsp,gpu,cpu"],
    help="Each is used in turn. `evaluator` checks only import and the passes.",
)
def main(graphs, first, batch, orders):
    """In every other round, random nodes are denied to each backend."""
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    found, start = 0, time.monotonic()
    for index, low in enumerate(range(first, first + graphs, batch)):
        order, denies, high = orders[index % len(orders)], index // len(orders) % 2, min(low + batch, first + graphs)
        run = (
            evaluated("include default")
            if order == "evaluator"
            else compiled(order.split(","), low if denies else None)
        )
        for fault in isolated(range(low, high), run):
            click.echo(f"{fault}, on {order}{' with random denials' * denies}")
            if (found := found + 1) == MAX_FAULTS:
                raise click.ClickException(f"Stopped after {found} faults.")
        click.echo(f"{high - first} graphs, {found} faults, {time.monotonic() - start:.0f} s", err=True)
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
