"""Compares thousands of random graphs with ONNX Runtime: `python test/soak.py --graphs 5000 --backends gpu,cpu`."""

import time

import click
from kit.random_graphs import compiled, evaluated, faults

MAX_FAULTS = 12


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
@click.option("--backends", default="cpu,portable", help="Or `evaluator`, which checks only import and the passes.")
def main(graphs, first, batch, backends):
    """Each model has another order of the backends, and every other one has random nodes denied to each."""
    names, found, start = backends.split(","), 0, time.monotonic()
    for index, low in enumerate(range(first, first + graphs, batch)):
        turn = index // 2 % len(names)
        order, placement = names[turn:] + names[:turn], low if index % 2 else None
        run = evaluated("include default") if names == ["evaluator"] else compiled(order, placement)
        for fault in isolated(range(low, min(low + batch, first + graphs)), run):
            click.echo(f"{fault}, on {','.join(order)}{' with random denials' * (index % 2)}")
            found += 1
            if found == MAX_FAULTS:
                raise click.ClickException(f"Stopped after {found} faults.")
    click.echo(f"{graphs} graphs, {found} faults, {time.monotonic() - start:.0f} s")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
