"""Artifacts with several entry points."""

import numpy as np
import pytest
from kit.commands import succeed
from kit.decoders import CONTEXT, decoder
from kit.graphs import module_of
from kit.targets import STRICT, run
from kit.tflite_files import Interpreter, Net, flatbuffers, schema

import intarsia
from intarsia.dialects import text
from intarsia.dialects.types import F32, Tensor
from intarsia.support.errors import ModelError, OptionError, RunError

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")

TWO_GRAPHS = """
nn.graph @double(%x: tensor<2xf32>) {
  %y = nn.add(%x, %x) : tensor<2xf32>
  nn.yield(%y)
}
nn.graph @double_1(%x: tensor<3xf32>) {
  %y = nn.add(%x, %x) : tensor<3xf32>
  nn.yield(%y)
}
nn.graph @square(%x: tensor<2xf32>) {
  %y = nn.mul(%x, %x) : tensor<2xf32>
  nn.yield(%y)
}
"""


@pytest.mark.parametrize("phase", ["import", "partition", "plan"])
def test_each_graph_of_a_module_is_an_entry_or_another_plan_of_one(tmp_path, phase):
    intarsia.compile(text.from_text(TWO_GRAPHS), emit=phase).save(tmp_path / "model.mlir")
    session = intarsia.load(bytes(intarsia.compile(tmp_path / "model.mlir")))
    assert list(session.entries) == ["double", "square"]
    assert session.run({"x": [3, 4]})["output0"].tolist() == [6, 8]
    assert session.run({"x": [3, 4, 5]}, entry="double")["output0"].tolist() == [6, 8, 10]
    assert session.run({"x": [3, 4]}, entry="square")["output0"].tolist() == [9, 16]
    assert session.submit({"x": [1, 5]}, entry="square").result()["output0"].tolist() == [1, 25]
    with pytest.raises(RunError, match=r"has shape \[3\], but the artifact takes \[2\]\."):
        session.run({"x": [3, 4, 5]}, entry="square")
    with pytest.raises(RunError, match=r"no entry 'cube'\. Choose from 'double', 'square'"):
        session.run({"x": [3, 4]}, entry="cube")


class Memory(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(64, 64)
        self.register_buffer("notes", torch.ones(rows, 64))
        self.register_buffer("writes", torch.zeros(1))


class Write(Memory):
    def forward(self, row, x):
        self.notes.index_copy_(0, row, self.layer(x))
        self.writes += 1
        return self.writes + 0


class Read(Memory):
    def forward(self, rows):
        return self.layer(self.notes[rows]) + self.writes


def exported(module, *examples, **options):
    return torch.export.export(module, examples, **options)


ROW, X = torch.tensor([2]), torch.linspace(-1, 1, 64)[None]


@pytest.mark.parametrize("size", [4, 400])
def test_entries_share_their_buffers(size):
    write, read = Write(size), Read(size)
    rows = torch.tensor([2, 3])
    models = {"read": exported(read, rows), "write": exported(write, ROW, X)}
    session = intarsia.load(bytes(intarsia.compile(models)))
    read.notes, read.writes = write.notes, write.writes
    for _ in range(2):
        (found,) = session.run({"rows": rows}).values()
        np.testing.assert_allclose(found, read(rows).detach(), atol=1e-5)
        (found,) = session.run({"row": ROW, "x": X}, entry="write").values()
        with torch.no_grad():
            assert found == write(ROW, X).item()


def test_mistakes_name_their_entry():
    write = exported(Write(4), ROW, X)
    with pytest.raises(ModelError, match=r"The state 'notes' is a .* in @b"):
        intarsia.compile({"a": write, "b": exported(Write(5), ROW, X)})
    with pytest.raises(ModelError, match="Entry 'b': Cannot read absent"):
        intarsia.compile({"a": write, "b": "absent.onnx"})
    with pytest.raises(OptionError, match="--shape names 'y'"):
        intarsia.compile({"a": write}, shapes={"y": (1, 64)})
    with pytest.raises(OptionError, match="Give each entry a name"):
        intarsia.compile({})


def product(rows):
    weight = np.random.default_rng(0).standard_normal((256, 384)).astype(F32)
    return module_of(lambda b, x: b.matmul(x, b.constant(weight)), x=Tensor((rows, 256), F32))


def test_entries_share_their_weights_and_are_placed_by_themselves():
    models = {"prefill": product(4096), "decode": product(1)}
    assert intarsia.compile(models).report()["weight_bytes"] == 256 * 384 * 4
    report = intarsia.compile(models, backends=["gpu", "cpu"], system="phone").report()
    placed = {plan["entry"]: plan["regions"][0]["backend"] for plan in (report, *report["other_plans"])}
    assert placed == {"prefill": "gpu", "decode": "cpu"}


def test_the_commands_take_entries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("a", 3), ("b", 1)):
        intarsia.compile(product(rows), emit="import").save(f"{name}.mlir")
    assert "Entry one:" in succeed("compile", "many=a.mlir", "one=b.mlir", "-o", "m.inta")
    np.save("x.npy", np.ones((1, 256), F32))
    assert "y0: float32[1, 384]" in succeed("run", "m.inta", "--entry", "one", "-i", "x.npy")
    assert "plan one" in succeed("bench", "m.inta", "--entry", "one", "--runs", "1")
    assert "Entry many:" in succeed("inspect", "m.inta")
    assert "agrees with the unoptimized model on 4 inputs" in succeed("verify", "many=a.mlir", "one=b.mlir")


def test_each_entry_is_quantized_on_the_samples_that_fit_it(caplog):
    models = {"many": product(3), "other": module_of(lambda b, z: b.matmul(z, z), z=Tensor((2, 2), F32))}
    report = intarsia.compile(models, quantize="int8", calibration=[{"x": np.ones((3, 256), F32)}]).report()
    assert "rescale" in [op["op"] for op in report["ops"]] and "'other' stays in float" in caplog.text


def signatures():
    """`add` adds to a variable, `read` doubles it, and `train` has an operator that no one knows."""

    def variable(net):
        return net.op("VAR_HANDLE", [], "resource", "VarHandle", keep=False, sharedName="total")

    def total(net):
        return net.op("READ_VARIABLE", [variable(net)], "float32", shape=(2,), keep=False)

    add = Net()
    read, train, start = (Net(parent=add) for _ in range(3))
    start.op("ASSIGN_VARIABLE", [variable(start), [1.0, 2.0]], [])
    for net in (add, read):
        net.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    added = add.op("ADD", [add.input("float32", (2,)), total(add)], None, "Add", shape=(2,))
    add.op("ASSIGN_VARIABLE", [variable(add), added], [])
    read.op("MUL", [read.input("float32", (1,)), total(read)], None, "Mul", shape=(2,))
    train.op("FlexTrain", [train.input("float32", (2,))])
    model = schema.ModelT.InitFromPackedBuf(add.contents())
    model.signatureDefs = [
        schema.SignatureDefT(
            *(
                [schema.TensorMapT(net.tensors[refs[0].index].name, refs[0].index)]
                for refs in (net.inputs, net.outputs)
            ),
            signatureKey=key,
            subgraphIndex=net.index,
        )
        for key, net in (("read", read), ("add", add), ("train", train))
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_the_signatures_of_a_tflite_file_share_its_variables(tmp_path, caplog):
    (tmp_path / "m.tflite").write_bytes(contents := signatures())
    session, peer = intarsia.load(bytes(intarsia.compile(tmp_path / "m.tflite"))), Interpreter(model_content=contents)
    assert list(session.entries) == ["add", "read"] and "'train' is left out" in caplog.text
    for entry, x in (("read", [2]), ("add", [10, 20]), ("read", [3]), ("add", [1, 1])):
        feed = {session.entries[entry].inputs[0].name: np.array(x, F32)}
        np.testing.assert_equal(session.run(feed, entry=entry), peer.get_signature_runner(entry)(**feed))


FIRMWARE = """
#include <stdio.h>
#include "m.h"
static void step(int64_t id) {
  m_step_dims[0] = 1;
  *m_step_input_0() = id;
  const char *fault = m_step_run();
  printf("%s\\n", fault ? fault : "");
  if (!fault) printf("%.9g\\n", *m_step_output_0());
}
int main(void) {
  for (int i = 0; i < 11; i++) m_prompt_input_0()[i] = i;
  m_prompt_dims[0] = 11;
  if (m_prompt_run()) return 1;
  step(3), step(4);
  if (m_position() != 12 || !m_rewind(13) || m_rewind(5)) return 2;
  step(4);
}
"""


def test_c_sources_have_a_function_for_each_entry(tmp_path):
    models = {"prompt": decoder(), "step": decoder()}
    intarsia.compile(models, emit="c").save(tmp_path / "m.c")
    (tmp_path / "main.c").write_text(FIRMWARE)
    run("cc", *STRICT, "-O1", "main.c", "m.c", "m_weights.c", "-lm", "-o", "m", folder=tmp_path)
    first, full, last = filter(None, run("./m", folder=tmp_path).splitlines())
    session = intarsia.load(bytes(intarsia.compile(decoder())))
    assert f"holds {CONTEXT} positions" in full
    for printed, ids in ((first, [*range(11), 3]), (last, [*range(5), 4])):
        session.reset()
        assert float(printed) == pytest.approx(session.run({"ids": [ids]})["y0"][0, -1, 0], abs=1e-5)
