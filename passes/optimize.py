"""The passes that every model goes through."""

from xdsl.ir import Operation

from intarsia.passes.base import Pass
from intarsia.passes.constant_fold import ConstantFold
from intarsia.passes.cse import Cse
from intarsia.passes.dce import Dce
from intarsia.passes.fold_batch_norm import FoldBatchNorm
from intarsia.passes.fold_pad import FoldPad
from intarsia.passes.fuse import Fuse
from intarsia.passes.layout import Layout
from intarsia.passes.merge_matmuls import MergeMatmuls
from intarsia.passes.quantize.integer_ops import IntegerOps
from intarsia.passes.recognize import Recognize
from intarsia.passes.simplify import Simplify
from intarsia.passes.sink_reshapes import SinkReshapes


def default_passes() -> tuple[Pass, ...]:
    return (
        *(Dce(), IntegerOps(), ConstantFold(), Simplify(), FoldBatchNorm(), Cse(), Recognize()),
        *(Layout(), SinkReshapes(), Simplify(), Recognize(), FoldPad(), FoldBatchNorm(), Cse()),
        *(MergeMatmuls(), Fuse()),
    )


def optimize(root: Operation) -> None:
    for step in default_passes():
        step.run(root)
