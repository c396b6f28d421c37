"""Float inner loops, on Helium or on the scalar floating-point unit. Both fuse each multiply with its add."""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.codegen.micro.routine import HEADER, HEADER_BYTES, Job, Routine, grouped, listed

_CURSORS = ("r0", "r2", "r4")
_UNROLLED = 4


class Scalars:
    """Works on four channels, each in a register of its own."""

    channels = 4

    def __init__(self, routine: Routine) -> None:
        self.r = routine

    def load_sums(self, pixel: int, advance: bool) -> None:
        self.r(f"vldm r1{'!' * advance}, {self._four(pixel)}")

    def multiply(self, pixels: int, depth: int) -> None:
        for pixel, cursor in enumerate(_CURSORS[:pixels]):
            self.r(f"vldm {cursor}!, {listed([f's{12 + 4 * pixel + k}' for k in range(depth)])}")
        for k in range(depth):
            first = 24 + 4 * (k % 2)
            if k % 2 == 0:
                self.r(f"vldm r1!, {{s24-s{31 if k + 1 < depth else 27}}}")
            for pixel in range(pixels):
                self.r.each(f"vfma.f32 s{{}}, s{12 + 4 * pixel + k}, s{{}}", self._sums(pixel), range(first, first + 4))

    def clamp(self, pixels: int) -> None:
        for name in self.r.bounds():
            condition = "mi" if name == "low" else "gt"  # Neither holds for NaN, so NaN is kept.
            self.r(f"vldr s12, [r9, #{HEADER[name]}]")
            for total in range(4 * pixels):
                self.r(f"vcmp.f32 s{total}, s12", "vmrs APSR_nzcv, fpscr")
                self.r(f"it {condition}", f"vmov{condition}.f32 s{total}, s12")

    def store(self, pixel: int, address: str) -> None:
        self.r(f"vstm {address}, {self._four(pixel)}")

    def depthwise(self, taps: int) -> None:
        self.r.header["width"] //= 4
        self.r("mov lr, r4")
        with self.r.loop("adds r5, #16", "subs lr, #1", "bne"):
            self.load_sums(0, advance=True)
            for tap in range(taps):
                self.r(f"ldr r0, [r12, #{4 * tap}]", "add r0, r5", "vldm r0, {s4-s7}", "vldm r1!, {s8-s11}")
                self.r.each("vfma.f32 s{}, s{}, s{}", range(4), range(4, 8), range(8, 12))
            self.clamp(1)
            self.store(0, "r3!")

    @staticmethod
    def _sums(pixel: int) -> Sequence[int]:
        return range(4 * pixel, 4 * pixel + 4)

    @staticmethod
    def _four(pixel: int) -> str:
        return f"{{s{4 * pixel}-s{4 * pixel + 3}}}"


class Vectors:
    """Works on eight channels in two vectors, and multiplies them by activations in general registers."""

    channels = 8

    def __init__(self, routine: Routine) -> None:
        self.r = routine

    def load_sums(self, pixel: int, advance: bool) -> None:
        self.r(f"vldrw.u32 q{2 * pixel}, [r1]", f"vldrw.u32 q{2 * pixel + 1}, [r1, #16]", *["adds r1, #32"] * advance)

    def multiply(self, pixels: int, depth: int) -> None:
        seen = ("r5", "r6", "r7")[:pixels]
        for _ in range(depth):
            self.r.each("ldr {}, [{}], #4", seen, _CURSORS)
            for half in range(2):
                self.r(f"vldrw.u32 q{6 + half}, [r1], #16")
                self.r.each(f"vfma.f32 q{{}}, q{6 + half}, {{}}", range(half, 2 * pixels, 2), seen)

    def clamp(self, pixels: int, vectors: int = 2, spare: str = "q6") -> None:
        for name in self.r.bounds():
            self.r(f"ldr r0, [r9, #{HEADER[name]}]", f"vdup.32 {spare}, r0")
            for total in (f"q{number}" for number in range(pixels * vectors)):
                larger, smaller = (spare, total) if name == "low" else (total, spare)
                self.r(f"vpt.f32 gt, {larger}, {smaller}", f"vorrt {total}, {spare}, {spare}")

    def store(self, pixel: int, address: str) -> None:
        self.r(f"vstrw.32 q{2 * pixel}, [{address}]", f"vstrw.32 q{2 * pixel + 1}, [{address}, #16]")

    def depthwise(self, taps: int) -> None:
        self.r("dlstp.32 lr, r4")
        with self.r.loop("adds r5, #16", "letp lr,"):
            self.r("vldrw.u32 q0, [r1], #16")
            for tap in range(taps):
                self.r(f"ldr r0, [r12, #{4 * tap}]", "vldrw.u32 q2, [r1], #16", "add r0, r5", "vldrw.u32 q1, [r0]")
                self.r("vfma.f32 q0, q1, q2")
            self.clamp(1, vectors=1, spare="q1")
            self.r("vstrw.32 q0, [r3], #16")


def product(job: Job, kind: type[Scalars | Vectors]) -> Routine:
    """Takes the pixels in tiles for as long as it can, and the rest one at a time."""
    r, layer = Routine("float_product", job), job.layer
    unit, depth = kind(r), layer.weights.shape[1]
    r.stream += [grouped(layer.bias, unit.channels), grouped(layer.weights, unit.channels).swapaxes(1, 2)]
    r.header |= {"width": len(layer.weights) // unit.channels, "loops": depth // _UNROLLED}
    r("mov r8, r0", "mov r9, r1", "mov r10, r2", "mov r11, r3")
    for pixels in sorted({job.tile_pixels, 1}, reverse=True):
        start = r.label()
        r(f"cmp r11, #{pixels}", "blt 99f", f"add r1, r9, #{HEADER_BYTES}", "mov r3, r10")
        r(f"ldr r12, [r9, #{HEADER['width']}]")
        with r.loop(f"adds r3, #{4 * unit.channels}", "subs r12, #1", "bne"):
            _tile(r, unit, pixels, depth)
        r("ldrd r0, r2, [r9]", *("add r8, r0", "add r10, r2") * pixels, f"sub r11, #{pixels}", f"b {start}b", "99:")
    return r


def _tile(r: Routine, unit: Scalars | Vectors, pixels: int, depth: int) -> None:
    r("mov r0, r8", "ldr r5, [r9]")
    r.each("add {}, {}, r5", _CURSORS[1:pixels], _CURSORS)
    for pixel in range(pixels):
        unit.load_sums(pixel, advance=pixel == pixels - 1)
    if depth >= _UNROLLED:
        r(f"ldr lr, [r9, #{HEADER['loops']}]")
        with r.loop(*(("le lr,",) if isinstance(unit, Vectors) else ("subs lr, #1", "bne"))):
            unit.multiply(pixels, _UNROLLED)
    if depth % _UNROLLED:
        unit.multiply(pixels, depth % _UNROLLED)
    unit.clamp(pixels)
    r(f"ldr r5, [r9, #{HEADER['out_step']}]")
    for pixel in range(pixels):
        r(*[f"add r0, {'r0' if pixel > 1 else 'r3'}, r5"] * (pixel > 0))
        unit.store(pixel, "r0" if pixel else "r3")


def depthwise(job: Job, kind: type[Scalars | Vectors]) -> Routine:
    r, layer = Routine("float_depthwise", job), job.layer
    r.stream += [grouped(layer.bias, 4), grouped(layer.weights, 4).swapaxes(1, 2)]
    r.header["width"] = len(layer.weights)
    r("ldr r12, [sp, EXTRA]")
    with r.pixel_loop():
        r(f"ldr r4, [r9, #{HEADER['width']}]", "mov r5, r8")
        kind(r).depthwise(layer.weights.shape[1])
    return r
