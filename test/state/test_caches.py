"""A model that keeps its keys and values between runs."""

import numpy as np
import pytest
from kit.decoders import CONTEXT, WORDS, causal_model, decoder

import intarsia
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F16, F32
from intarsia.support.errors import RunError

IDS = np.random.default_rng(1).integers(0, WORDS, (1, CONTEXT))


def all_at_once(ids, **options):
    graph = causal_model(ids.shape[1], **options).body.block.first_op
    return evaluate(graph, {"ids": ids, "position_ids": np.arange(ids.shape[1])[None]})["y0"]


@pytest.mark.parametrize(
    ("backend", "dtype", "options"),
    [("cpu", F32, {}), ("cpu", F16, {"window": 3}), ("portable", F16, {"softcap": 1.0})],
)
def test_pieces_give_what_the_whole_does_and_a_full_context_loses_nothing(backend, dtype, options):
    session = intarsia.load(bytes(intarsia.compile(decoder(dtype, **options), backends=[backend])))
    pieces = [session.run({"ids": ids})["y0"] for ids in np.split(IDS[:, :9], [5, 6], axis=1)]
    with pytest.raises(RunError, match=f"context is full: it holds {CONTEXT} positions"):
        session.run({"ids": IDS[:, :4]})
    pieces.append(session.run({"ids": IDS[:, 9:]})["y0"])
    np.testing.assert_allclose(np.hstack(pieces), all_at_once(IDS, **options), atol=2e-3 if dtype == F16 else 1e-5)


def test_a_session_rewinds():
    session = intarsia.load(bytes(intarsia.compile(decoder())))
    session.run({"ids": IDS[:, :4]})
    session.run({"ids": WORDS - 1 - IDS[:, 4:]})
    assert session.position == CONTEXT
    session.rewind(4)
    with pytest.raises(RunError, match=r"cannot rewind to 5\. Give a position from 0 to 4"):
        session.rewind(5)
    np.testing.assert_allclose(session.run({"ids": IDS[:, 4:]})["y0"], all_at_once(IDS)[:, 4:], atol=1e-5)
    session.reset()
    assert session.position == 0
