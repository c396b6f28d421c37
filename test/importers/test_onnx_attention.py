"""GroupQueryAttention, MultiHeadAttention and RotaryEmbedding, against ONNX Runtime."""

import numpy as np
import pytest
from kit.onnx_models import assert_same, check, feed_for, imported, model_of, oracle

from intarsia.dialects.evaluator import evaluate
from intarsia.support.errors import ModelError, RunError

ANGLES = {"cos": (20, 8), "sin": (20, 8)}


@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ("2,3,32", "2,3", "interleaved=0"),
        ("2,3,32", "1", "interleaved=1"),
        ("2,4,3,16", "2,3", "interleaved=1"),
        ("1,3,48", "1,3", "num_heads=2, rotary_embedding_dim=16"),
        ("1,2,3,24", "1", "num_heads=2, rotary_embedding_dim=16, interleaved=1, scale=2.0"),
    ],
)
def test_rotary_embedding(shape, positions, attributes):
    node = f"y = com.microsoft.RotaryEmbedding<{attributes}>(x, at, cos, sin)"
    check(model_of(f"(float[{shape}] x, int64[{positions}] at) => (y) {{ {node} }}", **ANGLES), seeds=(0, 1))


def grouped(batch, count, past, total, operands="q, k, v, pk, pv, last, total", attributes=""):
    """A `total` of None makes it an input."""
    shapes = {
        "q": f"float[{batch},{count},64]",
        "qkv": f"float[{batch},{count},128]",
        "k v": f"float[{batch},{count},32]",
        "pk pv": f"float[{batch},2,{past},16]",
        "last": f"int32[{batch}]",
        "at": f"int64[{batch},{count}]",
        "bias": f"float[1,4,{count},{total}]",
    } | ({"total": "int32"} if total is None else {})
    used = [f"{of} {name}" for names, of in shapes.items() for name in names.split() if name in operands.split(", ")]
    node = f"com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>({operands})"
    constants = ANGLES | ({} if total is None else {"total": np.int32(total)})
    return model_of(f"({', '.join(used)}) => (y, keys, values) {{ y, keys, values = {node} }}", **constants)


ROTATED = "q, k, v, pk, pv, last, total, cos, sin"


@pytest.mark.parametrize(
    ("model", "lengths"),
    [
        pytest.param(grouped(1, 3, 5, 8), [8], id="a later prompt"),
        pytest.param(grouped(2, 4, 0, 4, 'q, k, v, "", "", last, total'), [4, 2], id="a padded first prompt"),
        pytest.param(grouped(2, 1, 6, 7, ROTATED, ", do_rotary=1"), [7, 3], id="a batch of two lengths"),
        pytest.param(grouped(1, 1, 12, 5, attributes=", scale=0.5, softcap=1.5"), [5], id="a buffer with room"),
        pytest.param(grouped(1, 3, 6, 9, attributes=", local_window_size=4"), [9], id="a window"),
        pytest.param(grouped(1, 2, 3, 5, 'qkv, "", "", pk, pv, last, total'), [5], id="packed"),
        pytest.param(grouped(1, 2, 3, 5, attributes=", causal=0"), [5], id="bidirectional"),
        pytest.param(
            grouped(1, 2, 9, 6, f"{ROTATED}, at, bias", ", do_rotary=1, rotary_interleaved=1"), [6], id="all operands"
        ),
        pytest.param(grouped(1, 2, 4, None), [6], id="a total from data, which grows the cache"),
        pytest.param(grouped(1, 2, 9, None), [6], id="a total from data, which fits the cache"),
    ],
)
def test_group_query_attention(model, lengths):
    feed = feed_for(model) | {"last": np.array(lengths, np.int32) - 1}
    feed |= {"total": np.array(max(lengths), np.int32)} if "total" in feed else {}
    found, expected = evaluate(imported(model), feed), oracle(model, feed)
    assert [each.shape for each in found.values()] == [each.shape for each in expected.values()]
    for entry, length in enumerate(lengths):  # What lies past an entry's length is unspecified.
        assert_same(*({name: x[entry, ..., :length, :] for name, x in side.items()} for side in (found, expected)))


def test_lengths_past_the_cache_fail_the_run():
    model = grouped(1, 1, 4, 5)
    with pytest.raises(RunError, match="lengths that exceed its cache"):
        evaluate(imported(model), feed_for(model) | {"last": np.array([5], np.int32)})


def test_head_sinks_are_refused():
    with pytest.raises(ModelError, match="head sinks"):
        imported(grouped(1, 1, 4, 5, f'{ROTATED}, "", "", cos'))


@pytest.mark.parametrize(
    ("inputs", "operands", "attributes"),
    [
        ("float[2,5,8] k, float[2,5,12] v, float[28] b", "k, v, b", ""),
        ("float[2,2,5,4] k, float[2,2,5,4] v, float[24] b", "k, v, b", ", scale=0.3"),
        ("float[2,3,8] k, float[2,3,8] v", "k, v", ", unidirectional=1"),
        ("float[2,5,8] k, float[2,5,8] v, int32[2,5] m, float[1,2,3,5] a", 'k, v, "", m, a', ""),
        ("float[2,5,8] k, float[2,5,8] v, int32[2,3,5] m", 'k, v, "", m', ", mask_filter_value=-3.0"),
        ("float[2,5,8] k, float[2,5,8] v, int32[2] m", 'k, v, "", m', ", mask_filter_value=-3.0"),
    ],
)
def test_multi_head_attention(inputs, operands, attributes):
    node = f"y = com.microsoft.MultiHeadAttention<num_heads=2{attributes}>(q, {operands})"
    check(model_of(f"(float[2,3,8] q, {inputs}) => (y) {{ {node} }}"), seeds=(0, 1))


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_continues_a_past(unidirectional):
    inputs = "float[1,3,8] q, float[1,3,8] k, float[1,3,8] v, int32[1,7] m, float[1,2,4,4] pk, float[1,2,4,4] pv"
    node = f'com.microsoft.MultiHeadAttention<num_heads=2, unidirectional={unidirectional}>(q, k, v, "", m, "", pk, pv)'
    check(model_of(f"({inputs}) => (y, keys, values) {{ y, keys, values = {node} }}"))
