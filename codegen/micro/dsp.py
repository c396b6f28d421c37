"""Integer inner loops on the DSP extension, whose `smlad` adds two 16-bit products to a sum."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from intarsia.codegen.micro.routine import HEADER, HEADER_BYTES, Job, Routine, grouped, listed
from intarsia.dialects.types import I16, I32, Array

_SUMS = ("r2", "r3", "r4", "r5")
_WEIGHTS = ("r6", "r7", "r8", "r9")
_STORES = {1: "strb", 2: "strh", 4: "str"}
_UNROLLED_DEPTH = 16


def product(job: Job) -> Routine:
    return _three_pixels(job) if job.tile_pixels == 3 else _one_pixel(job)


def _three_pixels(job: Job) -> Routine:
    """Widens three pixels into scratch, side by side. Each word of weights then serves six `smlad`."""
    r, layer = Routine("product", job), job.layer
    sums, seen = (("r2", "r3", "r4"), ("r5", "r6", "r7")), ("r8", "r9", "r10")
    pairs = _in_pairs(layer.weights, job).reshape(len(layer.weights), -1, 2)
    r.stream += [grouped(layer.bias, 2), grouped(pairs, 2).transpose(0, 2, 3, 1)]
    depth = layer.weights.shape[1]
    r.header |= {"width": depth * job.x_bytes, "zero": 2 * layer.zero + 1}

    def step(is_first: bool) -> None:
        r("ldr r12, [r1], #4", f"ldm r0!, {listed(seen)}", "sxtb16 r11, r12", "sxtb16 r12, r12, ror #8")
        for totals, weights in zip(sums, ("r11", "r12")):  # The last sum of a channel holds the bias at first.
            r.each(f"smlad {{}}, {{}}, {weights}, {{}}", totals, seen, [totals[-1]] * 3 if is_first else totals)

    # A pixel that is missing from the last three has the offset 0, so it repeats the first.
    with r.loop("pop {r0, r1, r3}", "subs r3, #3", "bgt"):
        r("ldm r1, {r4, r5, r6, r8}", "add r7, r4, r4, lsl #1", "add r7, r0", "ldr r9, [sp, EXTRA]")
        r("str r3, [sp, #-4]!", "strd r7, r1, [sp, #-8]!", "mov lr, r6", "add r11, r2, r5")
        r("lsl r6, r5, #1", "lsl r7, r4, #1", "cmp r3, #2", "itt le", "movle r6, #0", "movle r7, #0")
        r("itt lt", "movlt r5, #0", "movlt r4, #0", f"ldr r10, [r1, #{HEADER['loops']}]")
        # These are out, its two offsets, zero, the scratch, loops, and the end of out.
        r("push {r2, r5, r6, r8, r9, r10, r11}")
        with r.loop("subs lr, #4", "bne"):
            r("ldr r5, [r0, r4]", "ldr r6, [r0, r7]", "ldr r3, [r0], #4")
            words = ["r3", "r5", "r6"]
            if job.x_bytes == 1:
                r.each("sxtb16 {}, {}, ror #8", ("r8", "r10", "r11"), words)
                r.each("sxtb16 {0}, {0}", words)
                words += ["r8", "r10", "r11"]
            r(f"stm r9!, {listed(words)}")
        r(f"add r1, #{HEADER_BYTES}")
        with r.loop("str r8, [sp]", "ldr lr, [sp, #24]", "cmp r8, lr", "bne"):
            r("ldrd r0, lr, [sp, #16]", "ldrd r4, r7, [r1], #8")
            if depth % _UNROLLED_DEPTH == 0 and depth > 2 * _UNROLLED_DEPTH:
                r("mov r2, r4", "mov r3, r4", "mov r5, r7", "mov r6, r7")
            _sum_over(r, depth, 2, step)
            r("ldm sp, {r8, r9, r10, r11}")
            _finish(r, sums, ("r0", "r12"), "r11", "[sp, #32]")
            store, size = _STORES[layer.stored.itemsize], layer.stored.itemsize
            for first, second, third in sums:
                r(f"{store} {third}, [r8, r10]", f"{store} {second}, [r8, r9]", f"{store} {first}, [r8], #{size}")
        r("add r2, r8, r10", "add sp, #28")
    return r


def _one_pixel(job: Job) -> Routine:
    """Reads the activations in place, and sums four channels. Each weight is used once."""
    r, layer = Routine("dense", job), job.layer
    quads = layer.weights if job.x_bytes == 1 else _in_pairs(layer.weights, job, swap=True)
    r.stream += [grouped(layer.bias, 4), grouped(quads.reshape(len(quads), -1, 4), 4).swapaxes(1, 2)]

    def step(_: bool) -> None:
        if job.x_bytes == 1:
            r("ldr r11, [r0], #4", "sxtb16 r10, r11", "sxtb16 r11, r11, ror #8")
        else:
            r("ldr r10, [r0], #4", "ldr r11, [r0], #4")
        r(f"ldm r1!, {listed(_WEIGHTS)}")
        for total, word in zip(_SUMS, _WEIGHTS):
            r(f"sxtb16 r12, {word}", f"sxtb16 {word}, {word}, ror #8")
            r(f"smlad {total}, r10, r12, {total}", f"smlad {total}, r11, {word}, {total}")

    with _four_channels(r):
        r("ldrd r0, r12, [sp]", f"ldr lr, [r12, #{HEADER['loops']}]")
        _sum_over(r, layer.weights.shape[1], 4, step)
    return r


def depthwise(job: Job) -> Routine:
    """Pairs the bytes of two taps, so that one `smlad` takes both. The weights are stored already widened."""
    r, layer = Routine("depthwise", job), job.layer
    taps, weights = layer.weights.shape[1], grouped(layer.weights.astype(I16), 4)
    paired = taps - taps % 2 if job.x_bytes == 1 else 0
    r.stream.append(grouped(layer.bias, 4))
    r("ldr lr, [sp, EXTRA]")
    with _four_channels(r):
        for tap in range(0, paired, 2):
            r.stream.append(weights[..., tap : tap + 2])
            r(f"ldrd r10, r11, [lr, #{4 * tap}]", "ldr r10, [r0, r10]", "ldr r11, [r0, r11]")
            r(f"ldm r1!, {listed(_WEIGHTS)}", "pkhbt r12, r10, r11, lsl #16", "pkhtb r11, r11, r10, asr #16")
            for total, word, bytes_ in zip(_SUMS, _WEIGHTS, ("r12", "r12, ror #8", "r11", "r11, ror #8")):
                r(f"sxtb16 r10, {bytes_}", f"smlad {total}, r10, {word}, {total}")
        for tap in range(paired, taps):
            order = [0, 2, 1, 3] if job.x_bytes == 1 else [0, 1, 2, 3]
            r.stream.append(weights[:, order, tap])
            r(f"ldr r11, [lr, #{4 * tap}]", "ldrd r6, r7, [r1], #8")
            if job.x_bytes == 1:
                r("ldr r11, [r0, r11]", "sxtb16 r10, r11", "sxtb16 r11, r11, ror #8")
            else:
                r("add r11, r0", "ldr r10, [r11]", "ldr r11, [r11, #4]")
            totals, operands = [_SUMS[lane] for lane in order], ("r10, r6", "r10, r6", "r11, r7", "r11, r7")
            r.each("smla{1} {0}, {2}, {0}", totals, ("bb", "tt") * 2, operands)
        r(f"adds r0, #{4 * job.x_bytes}")
    return r


def _in_pairs(weights: Array, job: Job, swap: bool = False) -> Array:
    """Reorders weights to match `sxtb16`, which pairs a word's first byte with its third."""
    quads = weights.reshape(len(weights), -1, 4)
    return (quads[..., [0, 2, 1, 3]] if swap or job.x_bytes == 1 else quads).reshape(weights.shape)


@contextmanager
def _four_channels(r: Routine) -> Iterator[None]:
    """Loops over pixels and their groups of channels. The body adds to `_SUMS`, and may use r6 to r12."""
    layer = r.job.layer
    r.header |= {"width": len(layer.weights) * layer.stored.itemsize, "zero": 2 * layer.zero + 1}
    with r.loop("pop {r0-r7}", "mov r0, r4", "mov r2, r5", "subs r3, #1", "bne"):
        r("ldm r1, {r4-r7}", "add r4, r0", "add r5, r2", "add r6, r2")
        # These are the arguments, the next x and out, the end of out, and zero.
        r("push {r0-r7}", f"add r1, #{HEADER_BYTES}")
        with r.loop("str r10, [sp, #8]", "cmp r10, r11", "bne"):
            r(f"ldm r1!, {listed(_SUMS)}")
            yield
            r("ldr r10, [sp, #8]", "ldrd r11, r12, [sp, #24]")
            _finish(r, [(total,) for total in _SUMS], _WEIGHTS, "r12", "[sp, #4]")
            r.each(f"{_STORES[layer.stored.itemsize]} {{}}, [r10], #{layer.stored.itemsize}", _SUMS)


def _sum_over(r: Routine, depth: int, step_depth: int, step: Callable[[bool], None]) -> None:
    """Emits the reduction. A short one is unrolled whole, and a long one ends in a loop whose count is in lr."""
    loops = depth // _UNROLLED_DEPTH if depth > 2 * _UNROLLED_DEPTH else 0
    for start in range(0, depth - loops * _UNROLLED_DEPTH, step_depth):
        step(start == 0)
    if loops:
        r.header["loops"] = loops
        with r.loop("subs lr, #1", "bne"):
            for _ in range(_UNROLLED_DEPTH // step_depth):
                step(False)


def _finish(r: Routine, sums: Sequence[Sequence[str]], spare: Sequence[str], zero: str, header: str) -> None:
    """Rescales and clamps the sums of each channel. There is a `spare` register for each channel."""
    layer, every = r.job.layer, [total for totals in sums for total in totals]
    if (rescale := layer.rescale) is None:
        return

    def by_channel(template: str, values: Array) -> None:
        r.stream.append(grouped(values.astype(I32), len(sums)))
        r(f"ldm r1!, {listed(spare)}")
        r(*(template.format(total, value) for totals, value in zip(sums, spare) for total in totals))

    if rescale.left.any():
        by_channel("lsl {0}, {0}, {1}", rescale.left)
    # A doubled multiplier wraps around to itself less 2**32, and adding the operand makes up for that.
    by_channel(f"smmla{'r' * rescale.rounds_twice} {{0}}, {{0}}, {{1}}, {{0}}", 2 * rescale.multipliers - 2**32)
    if rescale.doubled.any():
        by_channel("lsl {0}, {0}, {1}", rescale.doubled)
    if layer.rounds_away:
        r.each("add {0}, {0}, {0}, asr #31", every)
    # The last bit is shifted out by `ssat`, after the zero point and the rounding have been added in halves.
    by_channel("asr {0}, {0}, {1}", np.asarray(rescale.right - 1))
    r.each(f"add {{}}, {zero}", every)
    r.each(f"ssat {{0}}, #{8 * layer.stored.itemsize}, {{0}}, asr #1", every)
    for name in r.bounds():
        bound, condition = spare[0], "lt" if name == "low" else "gt"
        r(f"ldr {bound}, {header}", f"ldr {bound}, [{bound}, #{HEADER[name]}]")
        for total in every:
            r(f"cmp {total}, {bound}", f"it {condition}", f"mov{condition} {total}, {bound}")
