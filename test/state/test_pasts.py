"""Exported decoders that take their past keys and values as inputs, and give them back as outputs."""

import numpy as np
import pytest
from kit.needs import needs_module
from kit.onnx_models import assert_same, feed_for, imported, kinds, model_of, oracle

import intarsia
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F16
from intarsia.support.errors import OptionError, RunError

CONTEXT = 40
IDS = np.random.default_rng(0).integers(0, 9, (1, CONTEXT))
PASTS = [f"past_{layer}_{kind}" for layer in "ab" for kind in ("key", "value")]

# The first layer is spelled out as PyTorch exports it, and the second is ONNX Runtime's fused operator.
# The mask's axis has the name of the tokens', as in some real exports.
DECODER = f"""
(int64[batch,length] input_ids, int64[batch,length] attention_mask, int64[batch,length] position_ids,
 {", ".join(f"float[batch,2,before,16] {name}" for name in PASTS)})
=> (logits, {", ".join(name.replace("past", "present") for name in PASTS)}) {{
  word = Gather(words, input_ids)
  place = Gather(places, position_ids)
  x = Add(word, place)
  q = local.Heads(x, wq)
  k = local.Heads(x, wk)
  v = local.Heads(x, wv)
  present_a_key = Concat<axis=2>(past_a_key, k)
  present_a_value = Concat<axis=2>(past_a_value, v)
  keys = local.Repeat(present_a_key)
  values = local.Repeat(present_a_value)
  columns = Transpose<perm=[0,1,3,2]>(keys)
  scores = MatMul(q, columns)
  sizes = Shape(attention_mask)
  total = Gather(sizes, one)
  rows = Range(zero, total, one)
  own = Unsqueeze(position_ids, second_and_last)
  earlier = LessOrEqual(rows, own)
  real = Cast<to=9>(attention_mask)
  seen = And(earlier, real)
  mask = Where(seen, nothing, lowest)
  masked = Add(scores, mask)
  weights = Softmax(masked)
  blind = IsNaN(weights)
  safe = Where(blind, nothing, weights)
  mixed = MatMul(safe, values)
  tokens = Transpose<perm=[0,2,1,3]>(mixed)
  y = Reshape(tokens, flat)
  packed = MatMul(y, qkv)
  count = ReduceSum<keepdims=0>(attention_mask, second)
  last = Sub(count, one)
  last32 = Cast<to=6>(last)
  total32 = Cast<to=6>(total)
  logits, present_b_key, present_b_value = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
    packed, "", "", past_b_key, past_b_value, last32, total32, cos, sin)
}}
<domain: "local", opset_import: ["": 21]>
Heads (x, w) => (y) {{
  flat = MatMul(x, w)
  shape = Constant<value_ints=[0, 0, -1, 16]>()
  apart = Reshape(flat, shape)
  y = Transpose<perm=[0,2,1,3]>(apart)
}}
<domain: "local", opset_import: ["": 21]>
Repeat (x) => (y) {{
  axis = Constant<value_ints=[2]>()
  groups = Unsqueeze(x, axis)
  twice = Constant<value_ints=[1, 1, 2, 1, 1]>()
  repeated = Expand(groups, twice)
  shape = Constant<value_ints=[1, 4, -1, 16]>()
  y = Reshape(repeated, shape)
}}
"""


def decoder(text=DECODER):
    rng = np.random.default_rng(2)
    shapes = {"words": (9, 8), "places": (CONTEXT, 8), "wq": (8, 64), "wk": (8, 32), "wv": (8, 32), "qkv": (64, 128)}
    weights = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    numbers = {"zero": 0, "one": 1, "second": [1], "second_and_last": [1, 3], "flat": [0, 0, 64]}
    floats = {"nothing": np.float32(0), "lowest": np.float32(-np.inf), "cos": (CONTEXT, 8), "sin": (CONTEXT, 8)}
    return model_of(text, **weights, **numbers, **floats)


def feed_of(ids, pasts):
    start = pasts[0].shape[2]
    positions = np.arange(start, start + ids.shape[1])[None]
    mask = np.ones((1, start + ids.shape[1]), np.int64)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **dict(zip(PASTS, pasts))}


def all_at_once(ids):
    return oracle(decoder(), feed_of(ids, [np.zeros((1, 2, 0, 16), np.float32)] * 4))


def test_with_a_context_the_session_keeps_the_past():
    optimized = intarsia.compile(decoder(), context=CONTEXT, emit="optimize")
    graph = optimized.module.body.block.first_op
    attentions = [op for op in graph.walk() if op.kind == "cache_attention"]
    assert [tensor(op.keys).shape for op in attentions] == [(1, 2, CONTEXT, 16)] * 2
    assert not {"attention", "softmax"} & kinds(graph)

    session = intarsia.load(bytes(intarsia.compile(optimized)))
    assert [each.name for each in (*session.inputs, *session.outputs)] == ["input_ids", "logits"]
    pieces = [session.run({"input_ids": ids})["logits"] for ids in np.split(IDS[:, :36], [30, 31], axis=1)]
    with pytest.raises(RunError, match="The context is full"):
        session.run({"input_ids": IDS[:, :5]})
    session.run({"input_ids": IDS[:, :2]})
    session.rewind(36)
    pieces.append(session.run({"input_ids": IDS[:, 36:]})["logits"])
    assert_same({"logits": np.hstack(pieces)}, {"logits": all_at_once(IDS)["logits"]})


def test_the_imported_graph_means_the_same():
    found = evaluate(imported(decoder(), context=CONTEXT), {"input_ids": IDS})
    assert_same(found, {"logits": all_at_once(IDS)["logits"]})


def test_packed_weights_come_with_a_float16_cache():
    module = intarsia.compile(decoder(), context=CONTEXT, weights="float16", emit="optimize").module
    assert [tensor(op.keys).dtype for op in module.walk() if op.name == "nn.cache_attention"] == [F16] * 2


def test_without_a_context_the_interface_stays_and_heads_are_not_repeated(caplog):
    text = DECODER.replace("[batch,length] attention_mask", "[batch,total] attention_mask")
    sizes = {"length": "1..4", "before": "0..30", "total": "1..34"}
    optimized = intarsia.compile(decoder(text), dims=sizes, emit="optimize")
    assert "With --context" in caplog.text
    assert [tensor(op.keys).shape[1] for op in optimized.module.walk() if op.name == "nn.cache_attention"] == [2, 2]
    feed = feed_of(IDS[:, 7:10], list(all_at_once(IDS[:, :7]).values())[1:])
    assert_same(intarsia.load(bytes(intarsia.compile(optimized))).run(feed), oracle(decoder(), feed))


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("(float[1,8] x) => (y) { y = Neg(x) }", "--context is for a Hugging Face model, or"),
        ("(float[1,p,2] past, float[1,n,2] x) => (y) { y = Concat<axis=1>(x, past) }", "this run's rows appended"),
        (
            "(float[1,p,2] past, float[1,n,2] x, float[1,n,t] mask) => (y, z) "
            "{ y = Concat<axis=1>(past, x) z = Neg(mask) }",
            "The input 'mask' grows with the past",
        ),
    ],
)
def test_a_model_that_has_no_such_past_is_refused(graph, complaint):
    with pytest.raises(OptionError, match=complaint):
        intarsia.compile(model_of(graph), context=8)


@needs_module("torch")
def test_a_pytorch_export_keeps_its_past_too():
    import torch

    class Step(torch.nn.Module):
        def forward(self, x, past_keys, past_values):
            keys, values = torch.cat([past_keys, x[:, :2]], 2), torch.cat([past_values, x[:, 2:]], 2)
            seen = torch.arange(keys.shape[2]) <= torch.arange(x.shape[2])[:, None] + past_keys.shape[2]
            return (
                torch.nn.functional.scaled_dot_product_attention(x, keys, values, seen, enable_gqa=True),
                keys,
                values,
            )

    tokens, past = ({2: torch.export.Dim(name, max=CONTEXT)} for name in ("tokens", "past"))
    examples = (torch.zeros(1, 4, 3, 8), torch.zeros(1, 2, 5, 8), torch.zeros(1, 2, 5, 8))
    exported = torch.export.export(Step(), examples, dynamic_shapes=(tokens, past, past))
    optimized = intarsia.compile(exported, context=CONTEXT, emit="optimize")
    assert [tensor(op.keys).shape for op in optimized.module.walk() if op.name == "nn.cache_attention"] == [
        (1, 2, CONTEXT, 8)
    ]
    session, x = intarsia.load(bytes(intarsia.compile(optimized, backends=["portable"]))), torch.randn(1, 4, 9, 8)
    pieces = [found for part in x.split([4, 1, 4], 2) for found in session.run({"x": part}).values()]
    np.testing.assert_allclose(np.concatenate(pieces, 2), Step()(x, *[torch.zeros(1, 2, 0, 8)] * 2)[0], atol=1e-5)


STATIC = f"""
(float[1,2,128] qkv, int32[1] last, int32 total, float[1,2,{CONTEXT},16] k, float[1,2,{CONTEXT},16] v) => (y, k2, v2) {{
  y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(qkv, "", "", k, v, last, total)
}}
"""


def test_a_static_cache_that_is_passed_in_and_out_becomes_state():
    model, caches = model_of(STATIC), [np.zeros((1, 2, CONTEXT, 16), np.float32)] * 2
    with pytest.raises(OptionError, match=r"cache 'k' is a .*Give --context the number of its positions"):
        intarsia.compile(model, context=CONTEXT + 1)
    session = intarsia.load(bytes(intarsia.compile(model, context=CONTEXT, backends=["portable"])))
    for total in (2, 4, 6):
        feed = {"qkv": feed_for(model, total)["qkv"], "last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        y, *caches = oracle(model, feed | dict(zip("kv", caches))).values()
        assert_same(session.run(feed), {"y": y})


def test_entries_share_a_static_cache_and_need_no_other_output():
    inputs = f"float[1,{CONTEXT},4] cache, float[1,COUNT,4] rows, int64[1] at"
    write = "next = TensorScatter(cache, rows, at)"
    prefill = model_of(f"({inputs.replace('COUNT', '3')}) => (next) {{ {write} }}", 24)
    decode = model_of(f"({inputs.replace('COUNT', '1')}) => (next, sum) {{ {write} sum = ReduceSum(next) }}", 24)
    models = {"prefill": prefill, "decode": decode}
    session = intarsia.load(bytes(intarsia.compile(models, context=CONTEXT, backends=["portable"])))
    assert session.run({"rows": np.ones((1, 3, 4), np.float32), "at": [0]}) == {}
    assert session.run({"rows": np.full((1, 1, 4), 5, np.float32), "at": [2]}, entry="decode")["sum"] == 8 + 20
