"""`intarsia generate`, with a model whose next token is always the one after the last."""

import collections
import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from kit.graphs import module_of
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import intarsia
from intarsia.dialects import dims
from intarsia.dialects.types import F32, I64, Tensor
from intarsia.importers.common.caches import keep_cache
from intarsia.support import text_metadata
from intarsia.tools.cli import main
from intarsia.tools.generation import chat
from intarsia.tools.generation.generator import Generator, until
from intarsia.tools.generation.sampling import Sampling

# In byte-level spelling, Ġ is a space, and Ã then © are the two bytes of é.
WORDS = ["<s>", "<bot>", "one", "Ġtwo", "Ġcaf", "Ã", "©", "Ġfour", "<end>", "<user>", "Ċ"]
CONTEXT = 20
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}{{ m.content }}"
TEMPLATE += "{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"
SETTINGS = text_metadata.TextSettings(
    stop_tokens=[WORDS.index("<end>")], special_tokens={"bos_token": "<s>"}, chat_template=TEMPLATE
)
ANSWER = "one two café four\n"


def tokenizer():
    made = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS)}, continuing_subword_prefix=""))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens([word for word in WORDS if word.startswith("<")])
    return made.to_str()


def counting_model():
    def logits(b, ids, positions):
        table = b.constant(3 * np.roll(np.eye(len(WORDS)), 1, 1), F32)
        return b.reshape(b.gather(table, b.slice(ids, 1, count - 1, 1)), (1, -1))

    count = dims.symbol("n", 1, CONTEXT)
    module = module_of(logits, input_ids=Tensor((1, count), I64), position_ids=Tensor((1, count), I64))
    module.body.block.first_op.outputs = ("logits",)
    keep_cache(module.body.block.first_op, CONTEXT)
    return module


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("generate") / "model.inta"
    intarsia.compile(counting_model(), metadata=text_metadata.encode(tokenizer(), SETTINGS)).save(path)
    return path


def generate(*arguments, typed=None):
    return CliRunner().invoke(main, ["generate", *map(str, arguments)], input=typed, catch_exceptions=False)


def test_an_answer_ends_at_a_stop_token_and_reports_its_speed(artifact):
    done = generate(artifact, "one two")
    assert (done.exit_code, done.stdout) == (0, ANSWER)
    assert done.stderr.startswith("Read 5 tokens at ") and ", and then 6 tokens at " in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["one two", "--raw"], " café four\n"),
        (["", "--raw"], ANSWER),
        (["one", "-n", 2], "one two\n"),
        (["one", "--stop", "o ca", "--stop", "four"], "one tw\n"),
        (["one", "--stop", "fourth"], ANSWER),
        (["one", "--top-k", 1], ANSWER),
    ],
)
def test_options(artifact, arguments, text):
    done = generate(artifact, *arguments, "--quiet")
    assert (done.stdout, done.stderr) == (text, "")


@pytest.mark.parametrize("typed", [b"one two", b"\xef\xbb\xbfone two\r\n", "one two\n".encode("utf-16")])
def test_a_prompt_from_any_editor(artifact, typed):
    assert generate(artifact, "--raw", typed=typed).stdout == " café four\n"


def test_a_seed_repeats_a_sample(artifact):
    texts = [generate(artifact, "one", "--temperature", 3, "-n", 8, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_full_context_is_an_error_after_all_the_text_that_fitted(artifact):
    done = generate(artifact, "one" + " two" * 15, "-q")
    assert (done.exit_code, done.stdout) == (1, "one two\n")
    assert "The context is full: it holds 20 tokens" in done.stderr and "--context" in done.stderr
    done = generate(artifact, "one" + " two" * 30)
    assert (done.exit_code, done.stdout) == (1, "") and "takes 34 tokens, and the context holds 20" in done.stderr


def test_a_chat_feeds_only_what_is_new_and_survives_a_message_that_does_not_fit(artifact):
    done = generate(artifact, "--chat", typed="one\n" + "one" + " two" * 9 + "\none\n/reset\none two\n")
    assert (done.exit_code, done.stdout) == (1, 3 * ANSWER)
    assert [line.split(" tokens")[0] for line in done.stderr.splitlines()] == [
        *("Read 4", "The prompt takes 22", "Read 3", "Read 2")
    ]


def test_a_run_that_overfills_the_context_leaves_the_session_as_it_was(artifact):
    with intarsia.load(artifact) as session:
        session.run({"input_ids": np.ones((1, CONTEXT - 1), I64)})
        with pytest.raises(intarsia.Error, match="The context is full"):
            session.run({"input_ids": np.ones((1, 2), I64)})
        assert session.position == CONTEXT - 1
        assert session.run({"input_ids": np.array([[2]])})["logits"].argmax() == 3


@pytest.mark.parametrize(
    ("arguments", "typed", "complaint"),
    [
        (["--raw", "--chat"], "", "Choose one"),
        (["--stop", ""], "", "empty --stop"),
        (["--temperature", "nan"], "", "finite"),
        ([], b"caf\xe9", "not UTF-8"),
    ],
)
def test_mistakes(artifact, arguments, typed, complaint):
    done = generate(artifact, *arguments, typed=typed)
    assert done.exit_code == 1 and complaint in done.stderr


def test_an_artifact_without_a_tokenizer():
    with pytest.raises(intarsia.Error, match="carries no tokenizer"):
        Generator(intarsia.load(bytes(intarsia.compile(counting_model()))))


def test_generating_loads_neither_torch_nor_the_compiler(artifact):
    script = f"""import sys, json, intarsia.tools.cli as cli
cli.main(["generate", {str(artifact)!r}, "one", "-q", "-n", "1"], standalone_mode=False)
print(json.dumps(list(sys.modules)))"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers", "xdsl"} & set(json.loads(printed.removeprefix("one\n")))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{% for m in messages %}\n  {%- generation %}{{ m | tojson }}{% endgeneration %}\n{% endfor %}", None),
        ("{{ raise_exception('Roles must alternate.') }}", "fails: Roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{% for %}", "template fails"),
    ],
)
def test_templates(template, expected):
    settings, messages = text_metadata.TextSettings(chat_template=template), [{"content": "<é>"}]
    if expected is None:
        assert chat.render(settings, messages) == '{"content": "<é>"}'
    else:
        with pytest.raises(intarsia.Error, match=expected):
            chat.render(settings, messages)


def test_text_is_held_back_only_while_it_may_begin_a_stop():
    assert list(until(["ab", "c", "x", "bc", "d!"], ["bcd"])) == ["a", "", "bcx", "", ""]


def test_samples_follow_the_probabilities():
    rng, logits = np.random.default_rng(0), np.log([0.1, 0.6, 0.3])
    counts = collections.Counter(Sampling(temperature=1).choose(logits, [], rng) for _ in range(1000))
    np.testing.assert_allclose([counts[token] / 1000 for token in range(3)], [0.1, 0.6, 0.3], atol=0.05)
    with pytest.raises(intarsia.Error, match="logits hold nan"):
        Sampling().choose(np.array([0, np.nan]), [], rng)
