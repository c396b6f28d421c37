"""Times a language model in turn with llama.cpp, and measures how far each strays from the float32 model.

    pip install ".[huggingface]" llama-cpp-python
    python bench/language.py int4=Q4_0.gguf int8=Q8_0.gguf [--model NAME] [--text FILE] [--keep FOLDER]

It prints the table of docs/language.md. Each GGUF file is the same model, quantized by llama.cpp. Run it with nothing
else running.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np

import intarsia

CONTEXT, PROMPT, LATE, STEPS = 2048, 256, 1536, 32
SCORED_FROM = 64
"""This many tokens go in as a prompt, and the next PROMPT go in one by one and are scored."""
QUIET = llama_cpp.llama_log_callback(lambda *_: None)


@dataclass(frozen=True)
class Engine:
    name: str
    path: Path
    append: Callable[[Sequence[int]], np.ndarray]
    reset: Callable[[], object]


def ours(path: Path, threads: int) -> Engine:
    session = intarsia.load(path, threads)
    return Engine("Intarsia", path, lambda ids: session.run({"input_ids": np.array([ids])})["logits"][0], session.reset)


def peer(path: Path, threads: int) -> Engine:
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
    context = llama_cpp.llama_init_from_model(model, settings)
    words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def append(ids: Sequence[int]) -> np.ndarray:
        tokens = np.ctypeslib.as_ctypes(np.array(ids, np.int32))
        assert not llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, len(ids)))
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), [words]).copy()

    return Engine(
        "llama.cpp", path, append, lambda: llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), 0)
    )


def prepare(model: str, formats: Sequence[str], text: str, folder: Path) -> None:
    for weights in formats:
        if not (folder / f"{weights}.inta").exists():
            intarsia.compile(model, weights=weights, context=CONTEXT).save(folder / f"{weights}.inta")
    if not (folder / "reference.npz").exists():
        import torch
        import transformers

        ids = transformers.AutoTokenizer.from_pretrained(model)(text)["input_ids"]
        assert len(ids) >= LATE + STEPS, "The text is too short."
        exact = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).requires_grad_(False)
        logits = exact(torch.tensor([ids[: SCORED_FROM + PROMPT]])).logits[0, SCORED_FROM - 1 :]
        np.savez(folder / "reference.npz", ids=ids, logits=logits.numpy())


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(engine: Engine, ids: list[int], exact: np.ndarray) -> float:
    engine.reset()
    runs = [ids[:SCORED_FROM], *([token] for token in ids[SCORED_FROM:][:PROMPT])]
    found = log_softmax(np.stack([engine.append(run) for run in runs]))
    return float((np.exp(exact) * (exact - found)).sum(-1).mean())


def speeds(engine: Engine, ids: list[int]) -> list[float]:
    """Gives the tokens a second of a prompt, and of decoding after it and much later."""

    def timed(start: int, count: int, at_once: int) -> float:
        began = time.perf_counter()
        for position in range(start, start + count, at_once):
            engine.append(ids[position : position + at_once])
        return count / (time.perf_counter() - began)

    time.sleep(0.25)  # The other engine's threads stop spinning.
    engine.reset()
    early = [timed(0, PROMPT, PROMPT), timed(PROMPT, STEPS, 1)]
    engine.append(ids[PROMPT + STEPS : LATE])
    return [*early, timed(LATE, STEPS, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", nargs="+", metavar="WEIGHTS=FILE.gguf")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="prose of 2,000 words or more [default: from Python's reference]")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="0 only prepares the models")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the prepared models for the next run")
    options = parser.parse_args()
    peers = dict(each.split("=", 1) for each in options.peers)
    text = options.text.read_text("utf-8-sig") if options.text else " ".join(topics["compound"].split())
    llama_cpp.llama_log_set(QUIET, None)
    llama_cpp.llama_backend_init()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(exist_ok=True)
        prepare(options.model, list(peers), text, folder)
        reference = np.load(folder / "reference.npz")
        ids, exact = reference["ids"].tolist(), log_softmax(reference["logits"])
        print(f"| weights | threads | engine | size | divergence | prompt | decode at {PROMPT} | decode at {LATE} |")
        print("|---" * 8 + "|")
        for weights, gguf in peers.items() if options.rounds else ():
            errors: list[float] = []
            for threads in options.threads:
                engines = ours(folder / f"{weights}.inta", threads), peer(Path(gguf), threads)
                errors = errors or [divergence(engine, ids, exact) for engine in engines]
                rounds = [[speeds(engine, ids) for engine in engines] for _ in range(options.rounds)]
                for engine, error, own in zip(engines, errors, zip(*rounds)):
                    rates = " | ".join(f"{statistics.median(each):.0f}" for each in zip(*own))
                    size = engine.path.stat().st_size / 2**20
                    print(f"| {weights} | {threads} | {engine.name} | {size:.0f} MiB | {error:.4f} | {rates} |")


if __name__ == "__main__":
    main()
