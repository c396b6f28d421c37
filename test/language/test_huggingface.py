"""Hugging Face folders, against transformers itself."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from kit.commands import invoke, succeed
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.evaluator import evaluate
from intarsia.tools.cli import main
from intarsia.tools.generation.sampling import Sampling

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
transformers = pytest.importorskip("transformers", reason="needs transformers: `make .venv/test-torch.done`")

WORDS, CONTEXT = 258, 96
SMALL = {"vocab_size": WORDS, "bos_token_id": 256, "eos_token_id": 257, "initializer_range": 0.3}
LAYERS = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, **SMALL}
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"


def saved(config, folder, dtype=torch.float32):
    """Writes a model with random weights, and gives what transformers then loads from the folder."""
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).to(dtype).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def saved_tokenizer(folder):
    made = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    made.add_special_tokens(["<s>", "</s>"])
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=made, chat_template=TEMPLATE, **names)
    tokenizer.save_pretrained(folder)
    return tokenizer


def greedy(model, prompt, count):
    return model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0, len(prompt) :].tolist()


def check_greedy_decoding(model, session):
    """The prompt goes in two runs, so that many queries also meet a cache that is partly filled."""
    prompt, tokens = list(range(5, 50)), []
    session.run({"input_ids": np.array([prompt[:20]])})
    logits = session.run({"input_ids": np.array([prompt[20:]])})["logits"]
    with torch.no_grad():
        np.testing.assert_allclose(logits, model(torch.tensor([prompt])).logits[:, -1], atol=2e-4)
    for _ in (expected := greedy(model, prompt, 24)):
        tokens.append(int(logits.argmax()))
        logits = session.run({"input_ids": np.array([tokens[-1:]])})["logits"]
    assert tokens == expected and len(set(tokens)) > 5


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A bfloat16 checkpoint with grouped heads and tied weights, in a folder whose name has a dot."""
    folder = tmp_path_factory.mktemp("models") / "llama-0.1"
    config = transformers.LlamaConfig(num_key_value_heads=2, tie_word_embeddings=True, **LAYERS)
    model, tokenizer = saved(config, folder, torch.bfloat16), saved_tokenizer(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        succeed("compile", folder, "--context", CONTEXT)
    return model, tokenizer, folder.parent / "llama-0.1.inta"


def test_llama_gives_the_tokens_of_transformers(llama):
    model, _, artifact = llama
    check_greedy_decoding(model, intarsia.load(artifact, threads=2))


def test_gpt2_gives_the_tokens_of_transformers(tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, n_positions=CONTEXT, **SMALL)
    check_greedy_decoding(saved(config, tmp_path), intarsia.load(bytes(intarsia.compile(tmp_path))))
    with pytest.raises(intarsia.Error, match=f"--context {CONTEXT} or less"):
        intarsia.compile(tmp_path, context=CONTEXT + 1)


def test_a_chat_says_what_transformers_would(llama):
    model, tokenizer, artifact = llama
    messages = [{"role": "system", "content": "Be brief."}]
    for question in ("Hi", "Café?"):
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        answer = tokenizer.decode(greedy(model, prompt, 6), skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    arguments = ["generate", str(artifact), "Hi", "--chat", "--system", "Be brief.", "-n", "6"]
    printed = CliRunner().invoke(main, arguments, input="Café?\n").stdout_bytes.decode()
    assert printed == "".join(message["content"] + "\n" for message in messages[2::2])


@pytest.mark.parametrize(
    "options", [{"top_k": 7}, {"top_p": 0.8}, {"min_p": 0.1}, {"repetition_penalty": 1.7, "top_k": 30, "top_p": 0.5}]
)
def test_sampling_keeps_the_tokens_that_transformers_keeps(options):
    logits, earlier = 2 * np.random.default_rng(0).standard_normal((1, 200), "float32"), list(range(0, 200, 3))
    steps = {
        "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    options, scores = {"temperature": 0.7, **options}, torch.tensor(logits)
    for step in (step(options[name]) for name, step in steps.items() if name in options):
        scores = step(torch.tensor([earlier]), scores)
    tokens, chances = Sampling(**options).candidates(logits, earlier)
    assert tokens.tolist() == scores[0].isfinite().nonzero().ravel().tolist()
    np.testing.assert_allclose(chances, scores[0].softmax(0)[tokens], rtol=1e-4)


def test_a_model_that_a_cache_cannot_continue_is_refused(tmp_path):
    saved(transformers.MambaConfig(hidden_size=16, num_hidden_layers=1, **SMALL), tmp_path)
    with pytest.raises(intarsia.Error, match=r"cannot continue from a cache|can be cached"):
        intarsia.compile(tmp_path)


def test_a_mixture_of_experts_is_refused(tmp_path):
    transformers.MixtralConfig(**LAYERS).save_pretrained(tmp_path)
    with pytest.raises(intarsia.Error, match="mixture of experts"):
        intarsia.compile(tmp_path)


def test_a_window_that_attention_is_not_told_of_is_refused(tmp_path):
    saved(transformers.LlamaConfig(sliding_window=8, **LAYERS), tmp_path)
    with pytest.raises(intarsia.Error, match="Give --context 8 or less"):
        intarsia.compile(tmp_path)


def test_sliding_windows_and_capped_scores(tmp_path):
    config = transformers.Gemma2Config(sliding_window=8, head_dim=16, attn_logit_softcapping=2.0, **LAYERS)
    model, ids = saved(config, tmp_path), torch.arange(3, 27)[None]
    model.set_attn_implementation("eager")
    graph = intarsia.compile(tmp_path, emit="optimize").module.body.block.first_op
    assert [op.window for op in graph.walk() if isinstance(op, nn.CacheAttention)] == [8, 0]
    expected = model(ids).logits[:, -1].detach()
    np.testing.assert_allclose(evaluate(graph, {"input_ids": ids.numpy()})["logits"], expected, atol=2e-4)


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    saved(transformers.LlamaConfig(**LAYERS), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lacks 9 weights" in invoke("compile", tmp_path, "-o", tmp_path / "out.inta").output
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    assert "Cannot load" in invoke("compile", tmp_path, "-o", tmp_path / "out.inta").output


def saved_translator(config, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).requires_grad_(False)
    model.get_input_embeddings().weight *= 0.1  # With large tied embeddings, each token would predict itself.
    model.save_pretrained(folder)
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()


def test_t5_gives_the_text_of_transformers(tmp_path):
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}
    config = transformers.T5Config(vocab_size=WORDS, decoder_start_token_id=256, eos_token_id=257, **sizes, **buckets)
    model, tokenizer = saved_translator(config, tmp_path), saved_tokenizer(tmp_path)
    tokenizer.chat_template = None
    (tmp_path / "chat_template.jinja").unlink()
    succeed("compile", tmp_path, "--context", CONTEXT, "-o", artifact := tmp_path / "t5.inta")
    session = intarsia.load(artifact)
    with pytest.raises(intarsia.Error, match="Run the entry 'encode' first"):
        session.run({"input_ids": [[256]]})
    for prompt in ("A long prompt, which leaves rows in the caches that the next must not see.", "?"):
        ids = torch.tensor([tokenizer.encode(prompt)])
        expected = model.generate(ids, do_sample=False, max_new_tokens=30)[0].tolist()
        session.run({"input_ids": ids}, entry="encode")
        found = [int(session.run({"input_ids": [[token]]})["logits"].argmax()) for token in expected[:-1]]
        assert found == expected[1:] and len(set(found)) > 1
        session.rewind(3)
        with torch.no_grad():
            last = model(ids, decoder_input_ids=torch.tensor([expected])).logits[:, -1]
        np.testing.assert_allclose(session.run({"input_ids": [expected[3:]]})["logits"], last, atol=1e-3)
    printed = invoke("generate", artifact, prompt, "-n", 30, "-q").stdout_bytes.decode()
    assert printed == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
    assert "a sequence of 5 runs" in succeed("verify", tmp_path, "--context", CONTEXT, "--artifact", artifact)
    assert "plan decode" in succeed("bench", artifact, "--runs", 2)
    assert "no speech model" in invoke("transcribe", artifact, "absent.wav").output
