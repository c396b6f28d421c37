"""Generates `dsp.product`, which loops over blocks of rows, then panels of weights, then the block's tiles."""

from __future__ import annotations

import math

import numpy as np

from intarsia.codegen.dsp.layers import Sums
from intarsia.codegen.indexing import ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.nests import counted, smaller
from intarsia.codegen.vector.product import Panel, ProductEmitter, Runs, WeightPanels, pointer_array, spilled
from intarsia.codegen.vector.tasks import scratch
from intarsia.dialects import dims, dsp
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I8, I16, Array, Ints


def generate(kernel: dsp.Product, source: KernelSource) -> None:
    sums, block = Sums.begin(kernel, source), scratch(source, kernel)["rows"]
    product, rows, height = _packed(kernel, sums), math.prod(_grid(kernel, sums)), kernel.tile[0]
    pointers = pointer_array(sums.body, block)
    with source.loop(0, sums.layer.batches) as batch, source.loop(0, rows, kernel.block_rows) as top:
        count = smaller(source, rows - top, kernel.block_rows)
        with counted(source, count, unroll=False) as slot:
            _gather(kernel, sums, f"{block} + {source.index(slot * product.runs.row_stride)}", batch, top + slot)
        for panel in product.panels(batch=batch):
            # The last tile is computed whole. Its spare rows hold stale samples, and their results are dropped.
            with source.loop(0, count, height) as slot:
                tile = product.multiply(panel, height, pointers, slot * product.runs.row_stride)
                _finish(kernel, sums, panel, tile, top + slot, smaller(source, count - slot, height))


def _grid(kernel: dsp.Product, sums: Sums) -> Ints:
    """Returns the grid of the product's rows. A row covers `kernel.pixels` neighbouring pixels of the result."""
    *lines, width, _ = sums.layer.result_shape
    return (*lines, dims.ceil_div(width, kernel.pixels))


def _matrix(layer: dsp.Layer, pixels: int) -> Array:
    """Arranges the weights as [batches, runs, length, columns]."""
    outputs, *_, taps, depth = layer.weights.shape
    weights = np.moveaxis(layer.weights.reshape(layer.groups, outputs // layer.groups, -1, taps, depth), 1, -1)
    if layer.batches < layer.groups:
        apart = np.einsum("gltco,gh->ltgcho", weights, np.eye(layer.groups, dtype=I16))
        weights = apart.reshape(1, -1, taps, layer.shape[-1], outputs)
    (count, length), (batches, lines, _, channels, columns) = layer.runs(pixels), weights.shape
    if (count, length) == (taps, channels):
        return weights.reshape(batches, lines * taps, channels, columns)
    shifted = np.zeros((lines, length // channels, channels, pixels, columns), I16)
    for pixel in range(pixels):
        places = pixel * layer.window.strides[-1] + np.arange(taps) * layer.window.dilations[-1]
        shifted[..., pixel, :][:, places] = weights[0]
    return shifted.reshape(1, lines, length, pixels * columns)


def _packed(kernel: dsp.Product, sums: Sums) -> ProductEmitter:
    source, layer = sums.body.source, sums.layer
    matrix, steps = _matrix(layer, kernel.pixels), layer.steps(kernel.pixels)
    panels = packing.as_panels(packing.as_steps(matrix, layer.per_step, dsp.LANES), kernel.tile[1])
    initial = np.tile(sums.initial.reshape(layer.batches, -1), kernel.pixels)
    pointer = f"(const char *){source.constant(panels.astype(I16 if kernel.multiply == 'i16' else I8))}"
    bias = source.constant(packing.padded(initial, 1, dsp.LANES))
    return ProductEmitter(
        sums.body, kernel, WeightPanels(pointer, matrix.shape[-1], steps, bias=bias), Runs(steps, 4 * steps)
    )


def _gather(kernel: dsp.Product, sums: Sums, to: str, batch: Dim, row: Dim) -> None:
    """Copies the samples that one row of the product multiplies (im2col), a contiguous run at a time."""
    source, layer, window = sums.body.source, sums.layer, sums.layer.window
    image, *place, column = source.unravel(row, _grid(kernel, sums))
    (count, length), (*_, width, channels) = layer.runs(kernel.pixels), layer.shape
    runs, run_bytes = (*window.kernel[:-1], count), 4 * dims.ceil_div(length, layer.per_step)
    with source.loops(runs) as tap:
        *line, pixel = window.input_index((*place, column * kernel.pixels), tap)
        source.line(
            f"gather({sums.format}, {to} + {source.index(ravel(tap, runs) * run_bytes)}, "
            f"{sums.row(image, tuple(line), width * channels)}, "
            f"{source.index(pixel * channels + batch * length)}, {length});"
        )


def _finish(kernel: dsp.Product, sums: Sums, panel: Panel, tile: str, top: Dim, rows: Dim) -> None:
    """Runs the epilogue in a loop over the tile, so that its code is emitted only once."""
    source, (*_, width, outputs) = sums.body.source, sums.layer.result_shape
    tile, across = spilled(sums.body, "vi", tile, kernel.tile[0] * panel.vectors), _grid(kernel, sums)[-1]
    with counted(source, panel.vectors, unroll=False) as vector, counted(source, rows, unroll=False) as row:
        count = (
            dsp.LANES if panel.width % dsp.LANES == 0 else smaller(source, panel.width - vector * dsp.LANES, dsp.LANES)
        )
        pixel = (top + row) * kernel.pixels
        if width % kernel.pixels:
            line, column = source.unravel(top + row, (math.prod(_grid(kernel, sums)) // across, across))
            pixel = line * width + column * kernel.pixels
            count = smaller(source, (width - column * kernel.pixels) * outputs, count)
        first = pixel * outputs + panel.batch * (outputs // sums.layer.batches) + panel.column + vector * dsp.LANES
        sums.finish(sums.body.lanes(count), first, f"{tile}[{source.index(row * panel.vectors + vector)}]")
