"""Times the runtime itself, on hand-built artifacts: `PYTHONPATH=test python test/runtime/measure.py`."""

import itertools
import threading
import time
import timeit

from kit.artifacts import MockDriver, X, Y, call, offloaded, plan, serialized, slot, values

import intarsia
from intarsia.codegen.artifact import PredictedCost

INPUTS = {"x": values()}


class Sleeper(MockDriver):
    """One device that all sessions share, and that needs no CPU while it works."""

    def __init__(self, name, seconds):
        super().__init__(name)
        self.seconds, self.busy = seconds, threading.Lock()

    def note(self, what):
        with self.busy:
            time.sleep(self.seconds if what.startswith("run") else 0)


def seconds(work, number=1):
    return min(timeit.repeat(work, number=number, repeat=5)) / number


def main():
    session = intarsia.load(serialized(plan([call("scale", [X], [Y])])))
    print(f"a run of one tiny kernel: {seconds(lambda: session.run(INPUTS), 50_000) * 1e6:.2f} us")

    artifact = serialized(plan(offloaded("one", X, slot(0)) + offloaded("two", slot(0), Y)))
    session = intarsia.load(artifact, fallback=False, drivers=[Sleeper("one", 0.002), Sleeper("two", 0.002)])
    blocking = seconds(lambda: [session.run(INPUTS) for _ in range(50)])
    streamed = seconds(lambda: list(session.stream([INPUTS] * 50)))
    print(f"a stream over two devices of 2 ms each: {blocking / streamed:.2f} times as fast as blocking calls")

    device = Sleeper("one", 0.001)
    plans = (
        plan(offloaded("one", cost=1000), cost=PredictedCost(1000)),
        plan([call("scale", [X], [Y])], name="cpu", cost=PredictedCost(3000)),
    )
    session = intarsia.load(serialized(*plans), adaptive=True, drivers=[device])
    list(map(session.run, [INPUTS] * 10))
    device.seconds = 0.01
    slow = next(run for run in itertools.count() if session.run(INPUTS) and session.last_run.plan == "cpu")
    print(f"an adaptive session leaves a slowed device after {slow} runs")


if __name__ == "__main__":
    main()
