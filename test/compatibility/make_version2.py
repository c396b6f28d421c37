"""Writes the files in version2/. Once version 2 is released, they must never be written again.

PYTHONPATH=test python test/compatibility/make_version2.py
"""

import tempfile
from pathlib import Path

import numpy as np
from kit.commands import succeed
from kit.decoders import CONTEXT, causal_model, decoder
from kit.graphs import module_of
from kit.onnx_models import model_of, oracle
from kit.signing import key_pair

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F16, F32, I64, Tensor
from intarsia.importers.common.states import add_state, set_state

FILES = Path(__file__).with_name("version2")
PROCESSORS = {"x86_64": "x86-64", "aarch64": "cortex-a53"}

POOL = model_of("(float[1,2,n] x) => (y) { c = Conv(x, w) y = ReduceMean<keepdims=0>(c, last) }", w=(3, 2, 4), last=[2])
"""Its window does not fit an input of fewer than 4 columns, which a guard refuses."""


def tally():
    """Adds `x` to one row of a large state and to all of a small one, and then reads a row, which may fail."""
    module = module_of(lambda b, at, x, read: x, at=Tensor((1,), I64), x=Tensor((1, 4), F32), read=Tensor((1,), I64))
    graph = module.body.block.first_op
    b, (at, x, read) = nn.Builder(graph.block, graph.block.last_op), graph.block.args
    rows = b.emit(nn.Scatter(add_state(graph, "rows", Tensor((64, 4), F32)), at, x, "add"))
    total = b.add(add_state(graph, "total", Tensor((1, 4), F32)), x)
    graph.block.last_op.operands[0] = b.concat([b.gather(rows, read), total], 0)
    set_state(graph, "rows", rows), set_state(graph, "total", total)
    return module


def main():
    FILES.mkdir(exist_ok=True)
    models = {"decode": decoder(F16), "pool": POOL, "tally": tally()}
    options = {"dims": {"n": range(1, 9)}, "metadata": {"version": "2.0", "étiquettes": "chat\nchien"}}
    with tempfile.TemporaryDirectory() as folder:
        private, public = key_pair(Path(folder))
        (FILES / "public.pem").write_bytes(public.read_bytes())
        for architecture, cpu in PROCESSORS.items():
            path = FILES / f"{architecture}.inta"
            intarsia.compile(models, target=f"{architecture}-linux-gnu", cpu=cpu, **options).save(path)
            succeed("sign", path, "--key", private)
    ids, x = np.arange(CONTEXT)[None] % 7, np.linspace(-1, 1, 12, dtype=F32).reshape(1, 2, 6)
    whole = evaluate(causal_model(CONTEXT).body.block.first_op, {"ids": ids, "position_ids": np.arange(CONTEXT)[None]})
    np.savez(FILES / "answers.npz", ids=ids, decoded=whole["y0"], x=x, pooled=oracle(POOL, {"x": x})["y"])


if __name__ == "__main__":
    main()
