"""Compares thousands of random graphs with ONNX Runtime: `python test/soak.py --graphs 5000 --backends gpu,cpu`."""

import time

import click
from kit.random_graphs import compiled, evaluated, faults


def isolated(seeds, run):
    """If a model of many graphs cannot be compiled or run, its halves are tried, down to the graphs at fault."""
    try:
        return faults(seeds, run)
    except Exception as error:
        if len(seeds) == 1:
            return [f"g{seeds[0]} raised {error!r:.300}"]
        halves = isolated(seeds[: len(seeds) // 2], run) + isolated(seeds[len(seeds) // 2 :], run)
        return halves or [f"g{seeds[0]} to g{seeds[-1]} together raised {error!r:.300}"]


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
    click.echo(f"{graphs} graphs, {found} faults, {time.monotonic() - start:.0f} s")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
