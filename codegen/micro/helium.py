"""Integer inner loops on Helium. Loads and multiplies alternate, because the processor overlaps unlike instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from intarsia.codegen.micro.routine import HEADER, Job, Routine, grouped
from intarsia.dialects.types import I8, I32, Array

_SUMS = ("r0", "r2", "r4", "r6")
_HELD = ("q2", "q3", "q4", "q5", "q6", "q7")
_MAX_UNROLLED = 10
"""Up to this many vectors of activations, the loop over them is unrolled whole."""


def product(job: Job) -> Routine:
    """Sums four channels of one pixel. The pixel's first vectors stay in registers while the weights stream past."""
    r, layer, bits = Routine("product", job), job.layer, 8 * job.x_bytes
    lanes, depth = 128 // bits, layer.weights.shape[1]
    vectors, tail = -(-depth // lanes), depth % lanes
    chunks = np.pad(layer.weights, [(0, 0), (0, -depth % lanes)]).reshape(-1, vectors, lanes)
    r.stream += [grouped(layer.bias, 4), grouped(chunks, 4).swapaxes(1, 2)]
    r.header["width"] = len(layer.weights) // 4
    load = "vldrb.u8" if bits == 8 else "vldrh.u16"

    def load_x(register: str, vector: int) -> None:
        address = f"[r8, #{16 * vector}]" if register in _HELD else f"[r5, #{16 * (vector - len(_HELD))}]"
        if tail and vector == vectors - 1:
            r("vpst", f"{load.replace('.', 't.')} {register}, {address}")
        else:
            r(f"{load} {register}, {address}")

    def multiply(seen: str) -> None:
        for total in _SUMS:
            r(f"vldrb.s{bits} q1, [r1], #{lanes}", f"vmladava.s{bits} {total}, {seen}, q1")

    def finish() -> None:
        r("vmov q0[2], q0[0], r0, r4", "vmov q0[3], q0[1], r2, r6")
        if layer.rescale is not None:
            _rescale(r, ["q0"], "q1", lambda values: grouped(values, 4))
            r("vqadd.s32 q0, q0, r7")
            _clamp(r, 32, "q1")
            r("vqmovnb.s32 q0, q0", *["vqmovnb.s16 q0, q0"] * (layer.stored == I8))
        r(f"vstr{' bh w'[layer.stored.itemsize]}.32 q0, [r3], #{4 * layer.stored.itemsize}")

    if tail and vectors <= _MAX_UNROLLED:
        r(f"movs r4, #{tail}", f"vctp.{bits} r4")
    with r.pixel_loop():
        r(f"ldrd r12, r7, [r9, #{HEADER['width']}]")
        if vectors <= _MAX_UNROLLED:
            if vectors > len(_HELD):
                r(f"add r5, r8, #{16 * len(_HELD)}")  # A load of bytes reaches only 127 from its base.
            for vector, register in enumerate(_HELD[:vectors]):
                load_x(register, vector)
            r("dls lr, r12")
            with r.loop("le lr,"):
                r("ldm r1!, {r0, r2, r4, r6}")
                for vector in range(vectors):
                    if vector >= len(_HELD):
                        load_x("q0", vector)
                    multiply(_HELD[vector] if vector < len(_HELD) else "q0")
                finish()
        else:
            unrolled = 1 if tail else next(count for count in (4, 3, 2, 1) if vectors % count == 0)
            r.header["loops"] = depth if tail else vectors // unrolled
            with r.loop("subs r12, #1", "bne"):
                r("ldm r1!, {r0, r2, r4, r6}", "mov r5, r8", f"ldr lr, [r9, #{HEADER['loops']}]")
                r(f"dlstp.{bits} lr, lr" if tail else "dls lr, lr")
                with r.loop("letp lr," if tail else "le lr,"):
                    for _ in range(unrolled):
                        r(f"{load} q0, [r5], #16")
                        multiply("q0")
                finish()
    return r


def depthwise(job: Job) -> Routine:
    """Sums eight channels, the even ones in q0 and the odd ones in q1. Predication leaves out those past the end."""
    r, layer = Routine("depthwise", job), job.layer
    taps = layer.weights.shape[1]

    def even_then_odd(values: Array) -> Array:
        return grouped(values, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]]

    r.stream += [even_then_odd(layer.bias), grouped(layer.weights, 8).swapaxes(1, 2)]
    r.header["width"] = len(layer.weights)
    r("ldr r12, [sp, EXTRA]")
    with r.pixel_loop():
        r(f"ldrd r4, r7, [r9, #{HEADER['width']}]", "mov r5, r8", "dlstp.16 lr, r4")
        with r.loop(f"adds r5, #{8 * job.x_bytes}", "letp lr,"):
            r("vldrw.u32 q0, [r1], #16", "vldrw.u32 q1, [r1], #16")
            for tap in range(taps):
                if tap % 2 == 0:
                    r(f"ldrd r0, r2, [r12, #{4 * tap}]" if tap + 1 < taps else f"ldr r0, [r12, #{4 * tap}]")
                address, load = ("r0", "r2")[tap % 2], "vldrb.s16" if job.x_bytes == 1 else "vldrh.u16"
                r("vldrb.s16 q3, [r1], #8", f"add {address}, r5", f"{load} q2, [{address}]")
                r("vmullb.s16 q4, q2, q3", "vadd.i32 q0, q0, q4", "vmullt.s16 q4, q2, q3", "vadd.i32 q1, q1, q4")
            if layer.rescale is None:
                r("movs r0, #0", "vidup.u32 q2, r0, #2", "vstrw.32 q0, [r3, q2, uxtw #2]", "adds r3, #4")
                r("vstrw.32 q1, [r3, q2, uxtw #2]", "adds r3, #28")
            else:
                _rescale(r, ["q0", "q1"], "q2", even_then_odd)
                _narrow_eight(r)
    return r


def _narrow_eight(r: Routine) -> None:
    """Interleaves the even and the odd channels again, and stores them."""
    if r.job.layer.stored == I8:
        r("vqmovnb.s32 q0, q0", "vqmovnt.s32 q0, q1", "vqadd.s16 q0, q0, r7")
        _clamp(r, 16, "q2")
        r("vqmovnb.s16 q0, q0", "vstrb.16 q0, [r3], #8")
    else:
        r("vqadd.s32 q0, q0, r7", "vqadd.s32 q1, q1, r7", "vqmovnb.s32 q0, q0", "vqmovnt.s32 q0, q1")
        _clamp(r, 16, "q2")
        r("vstrh.16 q0, [r3], #16")


def _rescale(r: Routine, sums: Sequence[str], spare: str, arranged: Callable[[Array], Array]) -> None:
    """Requantizes `sums`. `arranged` gives a row for each group of channels, in the order of their lanes."""
    layer, rescale = r.job.layer, r.job.layer.rescale
    assert rescale is not None

    def by_channel(instruction: str, values: Array, is_shift: bool = True) -> None:
        r.stream.append(arranged(values.astype(I8 if is_shift else I32)))
        for total in sums:
            r(f"vldrb.s32 {spare}, [r1], #4" if is_shift else f"vldrw.u32 {spare}, [r1], #16")
            r(f"{instruction}.s32 {total}, {total}, {spare}")

    if rescale.left.any():
        by_channel("vshl", rescale.left)
    by_channel("vqrdmulh" if rescale.rounds_twice else "vqdmulh", rescale.multipliers, is_shift=False)
    if rescale.doubled.any():
        by_channel("vshl", rescale.doubled)
    for total in sums if layer.rounds_away else ():
        r(f"vshr.s32 {spare}, {total}, #31", f"vadd.i32 {total}, {total}, {spare}")
    by_channel("vrshl", -rescale.right)


def _clamp(r: Routine, bits: int, spare: str) -> None:
    for name in r.bounds():
        r(f"ldr r0, [r9, #{HEADER[name]}]", f"vdup.{bits} {spare}, r0")
        r(f"{'vmax' if name == 'low' else 'vmin'}.s{bits} q0, q0, {spare}")
