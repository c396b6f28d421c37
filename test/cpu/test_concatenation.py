"""Kernels that write straight into a concatenation of channels."""

from kit import numerics
from kit.needs import needs_program
from kit.networks import WINOGRAD, Network
from kit.sanitized import lowered, run_sanitized

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import ops
from intarsia.dialects.types import F32, I8
from intarsia.lowering.cpu.concatenate_in_place import ConcatenateInPlace
from intarsia.lowering.processors import target_of


def branches(c):
    """Each kind of kernel writes a part whose ends lie inside vectors, beside an input that is copied."""
    width = dims.symbol("w", 1, 24)
    c.runs = [dict.fromkeys(dims.symbols(width), size) for size in (1, 24)]
    net = Network(c, 0, F32)
    x = net.input(1, 16, width, 21)
    pooled = c.emit(nn.Pool(x, "max", "nhwc", (3, 3), (1, 1), (1, 1), (1, 1), (1, 1)))
    parts = [net.conv(x, 19), x, net.conv(x, 35, (3, 3)), net.depthwise(x, (3, 3)), pooled]
    c.expect(c.concat(parts, 3), WINOGRAD)
    net = Network(c, 1, I8)
    x = net.input(1, 20, 20, 16)
    to = net.type(positive=True)
    net.type = lambda positive=False: to
    c.expect(c.concat([net.conv(x, 40), net.conv(x, 24, (2, 2))], 3))


def test_no_kernel_is_left_to_copy():
    report = numerics.check(branches, backends=["cpu"]).report()
    assert "concat" not in {op for region in report["regions"] for kernel in region["kernels"] for op in kernel["ops"]}


@needs_program("gcc", "gcc")
def test_parts_that_are_not_given_their_memory_copy_the_rest(tmp_path):
    cases = lowered(branches, target := target_of("x86_64", "haswell"))
    ConcatenateInPlace().run(graph := cases.block.parent_op())
    graph.verify()
    parts = [op for op in ops(cases.block) if isinstance(op, cpu.Part)]
    assert {type(part.kernel) for part in parts} == {cpu.MatMul, cpu.Winograd, cpu.Chain, cpu.Map}
    for part in parts[::2]:
        part.in_place = None
    run_sanitized(cases, target, tmp_path)
