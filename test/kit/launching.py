"""Runs generated kernels one by one under the address and undefined-behaviour sanitizers, against the evaluator."""

import io
import subprocess
from pathlib import Path

import numpy as np

from intarsia.codegen import toolchain
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, nn
from intarsia.dialects.base import ops
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.kernel import Kernel

SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
NO_INLINING = "-Dalways_inline=unused"
"""An unoptimized build folds no constants, so each forced inlining would copy a whole helper and its checks."""


def compiled(sources, folder, compile_object):
    headers = dict.fromkeys(header for source in sources for header in source.headers)
    names = [f"kernel{number}" for number in range(len(sources))]
    shared = {name: text for source in sources for name, text in source.shared.items()}
    text = [*(f'#include "{header}"' for header in headers), *shared.values()]
    text += [function for source, name in zip(sources, names) for function in source.functions(name, f"{name}_body")]
    text += [f"static inta_kernel *const KERNELS[] = {{{', '.join(names)}}};", '#include "launcher.h"\n']
    (folder / "kernels.c").write_text("\n".join(text))
    includes = [f"-I{include}" for include in (*toolchain.INCLUDE_FOLDERS, Path(__file__).parent)]
    compile_object(*SANITIZERS, NO_INLINING, *includes, "-c", "kernels.c", "-o", "kernels.o", folder=folder)
    subprocess.run(["gcc", *SANITIZERS, "kernels.o", "-lm", "-o", "kernels"], cwd=folder, check=True)
    return folder / "kernels"


def launch(number, source, values, sizes):
    """Returns the launcher's input for one kernel, and the buffers in it. Results start as rubbish."""
    kernel, tables, targets = source.kernel, source.tables, [operand.target for operand in source.operands]
    buffers = [
        tables.weights.read(target, tables.weights.sizes[target])
        if isinstance(target, int)
        else b"\xa5" * values[target].nbytes
        if target in kernel.results
        else values[target].tobytes()
        for target in targets
    ]
    shared = [0, 0]
    if kernel.in_place is not None and kernel.inputs[kernel.in_place] in targets:
        shared = [targets.index(kernel.inputs[kernel.in_place]), targets.index(kernel.results[0])]
    symbols = [sizes[symbol] for symbol in tables.symbols]
    head = [number, dims.substitute(source.tasks, sizes), kernel.scratch, len(symbols), *symbols, len(buffers), *shared]
    return np.array(head, np.int64).tobytes() + b"".join(np.int64(len(b)).tobytes() + b for b in buffers), buffers


def check_kernels(cases, folder, generators, compile_object):
    """Gives each kernel the evaluator's operands, and compares its results."""
    tables = Tables()
    sources = [KernelSource(op, tables) for op in ops(cases.block) if isinstance(op, Kernel)]
    for source in sources:
        generators[type(source.kernel)](source.kernel, source)
    program = compiled(sources, folder, compile_object)
    for sizes in cases.runs:
        inputs = list(cases.inputs(sizes).values())
        values = dict(zip(cases.block.args, inputs))
        (evaluator := Evaluator(values.__setitem__)).run(cases.block, inputs)
        launches = [launch(number, source, values, evaluator.sizes) for number, source in enumerate(sources)]
        script = b"".join(script for script, _ in launches)
        output = io.BytesIO(subprocess.run([program], input=script, stdout=subprocess.PIPE, check=True).stdout)
        actual = dict(values)
        for source, (_, buffers) in zip(sources, launches):
            for operand, buffer in zip(source.operands, buffers):
                data = output.read(len(buffer))
                if operand.is_written:
                    actual[operand.target] = np.frombuffer(data, operand.dtype).reshape(values[operand.target].shape)
        results = dict(enumerate(nn.yielded(cases.block)))
        cases.compare(*({f"y{i}": arrays[value] for i, value in results.items()} for arrays in (actual, values)))
