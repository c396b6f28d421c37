"""The stateful operators of TFLite Micro's signal library, matched bit for bit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.types import BOOL, I16, I32, U32, U64, Tensor
from intarsia.importers.common import fourier, loops, movement
from intarsia.importers.rules import shape_of
from intarsia.importers.tflite.file import SavedOperator, Subgraph
from intarsia.importers.tflite.micro_signal import left, low_word, right
from intarsia.importers.tflite.node import Handle, Node, Rules

_COUNT = Tensor((), I32)


def _history(options: Mapping[str, Any]) -> int:
    """Returns how many samples a framer keeps. Without `prefill`, the frame is rounded up to whole steps."""
    size, step = options["frame_size"], options["frame_step"]
    return int((size if options["prefill"] else size + -size % step) - step)


def memories(operator: SavedOperator, subgraph: Subgraph) -> Iterator[tuple[Handle, Tensor]]:
    """Lists what an operator keeps from run to run. It all starts as zeros."""
    if operator.kind not in RULES:
        return
    options, x = operator.named_options, subgraph.tensors[operator.inputs[0]]
    match operator.kind:
        case "SignalFramer":
            kept = [Tensor((*x.shape[:-1], _history(options)), I16), _COUNT]
        case "SignalDelay":
            kept = [Tensor((*x.shape[:-1], options["delay_length"]), I16)]
        case "SignalOverlapAdd":
            kept = [Tensor((*x.shape[:-2], x.shape[-1]), x.element.dtype)]
        case "SignalStacker":
            context = options["stacker_left_context"] + options["stacker_right_context"]
            kept = [Tensor((context, options["num_channels"]), I16), _COUNT, Tensor((), BOOL)]
        case _:
            kept = [Tensor(x.shape, U32)]
    for index, of in enumerate(kept):
        yield Handle(f"memory {index} of {operator.name} at {operator.outputs[0]}"), of


def _recalled(n: Node) -> Values:
    return tuple(n.scope.state[handle] for handle, _ in memories(n.operator, n.scope.subgraph))


def _remember(n: Node, *values: Value) -> None:
    for (handle, of), value in zip(memories(n.operator, n.scope.subgraph), values, strict=True):
        require(tensor(value) == of, f"it keeps {of}, not {tensor(value)}")
        n.scope.state[handle] = value


def _appended(n: Node, history: Value) -> tuple[Value, Value]:
    """Gives the history followed by the new samples, and the end of that, which is the next history."""
    samples = n.b.concat([history, n.plain(n[0])], -1)
    return samples, n.b.slice(samples, -1, shape_of(n[0])[-1], shape_of(history)[-1])


def _framer(n: Node) -> list[Value]:
    b, options, (history, filled) = n.b, n.operator.named_options, _recalled(n)
    count, needed = shape_of(n[0])[-1], 0 if options["prefill"] else _history(options)
    require(count % options["frame_step"] == 0, "its input is a whole number of steps")
    samples, history = _appended(n, history)
    _remember(n, history, b.clamp(b.add(filled, count), high=needed))
    return [fourier.frames(b, samples, -1, options["frame_size"], options["frame_step"]), b.equal(filled, needed)]


def _delay(n: Node) -> Value:
    samples, history = _appended(n, *_recalled(n))
    _remember(n, history)
    return n.b.slice(samples, -1, 0, shape_of(n[0])[-1])


def _overlap_add(n: Node) -> Value:
    x, step = n.plain(n[0]), n.operator.named_options["frame_step"]
    *batch, count, _ = shape_of(x)

    def add_frame(b: nn.Builder, index: Value, carried: Values) -> loops.IterationResult:
        frame = b.gather(x, index, -2)
        if tensor(x).dtype == I16:
            total = b.cast(b.clamp(b.add(b.cast(carried[0], I32), b.cast(frame, I32)), -(2**15), 2**15 - 1), I16)
        else:
            total = b.add(carried[0], frame)
        return loops.IterationResult(
            [movement.pad_axis(b, total, len(batch), -step, step)], [b.slice(total, -1, 0, step)]
        )

    pending, (finished,) = loops.scan(n.b, count, _recalled(n), add_frame)
    _remember(n, *pending)
    return n.b.reshape(n.b.move_axis(finished, 0, -2), (*batch, count * step))


def _stacker(n: Node) -> list[Value]:
    """Gives the latest frames, and whether a step has passed. The first frame also stands for those before it."""
    b, options, (context, held, has_run) = n.b, n.operator.named_options, _recalled(n)
    frame = b.unsqueeze(b.slice(n.plain(n[0]), 0, 0, options["num_channels"]), 0)
    frames = b.concat([b.select(has_run, context, frame), frame], 0)
    held = b.add(b.select(has_run, held, options["stacker_left_context"]), 1)
    is_ready = b.apply(nn.LessEqual, shape_of(frames)[0], held)
    held = b.select(is_ready, b.sub(held, options["stacker_step"]), held)
    _remember(n, b.slice(frames, 0, 1, shape_of(context)[0]), held, b.constant(True))
    return [b.reshape(frames, [-1]), is_ready]


def _spectral_subtraction(n: Node) -> list[Value]:
    """Follows each channel's noise with a low-pass filter, and subtracts it. Odd channels have their own constants."""
    b, options, x = n.b, n.operator.named_options, n.b.cast(n[0], U64)
    extra_bits, bits = options["smoothing_bits"], options["spectral_subtraction_bits"]
    gain, decay = (
        b.constant(np.resize([options[name], options[f"alternate_{name}"]], tensor(x).static_shape), U64)
        for name in ("smoothing", "one_minus_smoothing")
    )
    signal = low_word(b, left(b, x, extra_bits))
    noise = low_word(b, right(b, b.add(b.mul(signal, gain), b.mul(b.cast(_recalled(n)[0], U64), decay)), bits))
    removed = b.apply(nn.Min, noise, signal)
    floor = low_word(b, right(b, b.mul(x, options["min_signal_remaining"]), bits))
    estimate = b.cast(removed if options["clamping"] else noise, U32)
    _remember(n, estimate)
    return [b.cast(b.apply(nn.Max, right(b, b.sub(signal, removed), extra_bits), floor), U32), estimate]


RULES: Rules = {
    "SignalFramer": _framer,
    "SignalDelay": _delay,
    "SignalOverlapAdd": _overlap_add,
    "SignalStacker": _stacker,
    "SignalFilterBankSpectralSubtraction": _spectral_subtraction,
}
