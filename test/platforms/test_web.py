"""The npm package, installed from what `npm pack` makes."""

import re
from pathlib import Path

import numpy as np
import pytest
from kit import shipped
from kit.browser import needs_chromium
from kit.graphs import module_of
from kit.needs import needs_program
from kit.signing import needs_openssl
from kit.targets import run
from kit.web import Site, needs_npm

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor

pytestmark = [needs_npm, needs_openssl]
ROOT = Path(__file__).parents[2]

EVERY_ENTRY = """
const session = await load("signed.inta", { publicKey: given.key }), seen = { metadata: session.metadata };
for (const [entry, inputs] of Object.entries(given.inputs)) seen[entry] = await session.run(inputs, { entry });
seen.positions = [session.position];
session.rewind(4);
seen.positions.push(session.position);
const ids = { data: given.inputs.decode.ids.data.slice(4), shape: [1, 2] };
seen.rewound = await session.run({ ids }, { entry: "decode" });
session.reset();
seen.positions.push(session.position);
seen.refusals = await Promise.all([["altered.inta", given.key], ["plain.inta", given.key], ["signed.inta", given.other]]
  .map(([file, publicKey]) => failure(() => load(file, { publicKey }))));
seen.altered = await (await load("altered.inta")).run(given.inputs.floats);
seen.backends = (await session.run(given.inputs.floats), session.lastRun.regions.map(({ backend }) => backend));
return seen;
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    shipped.write_artifacts(site.folder, "web")
    return site


def keys(site):
    return {name: (site.folder / f"{name}.public.pem").read_text() for name in ("key", "other")}


def check_every_entry(seen):
    for entry in shipped.INPUTS:
        shipped.assert_right(entry, seen[entry])
    assert seen["metadata"] == shipped.METADATA
    assert seen["positions"] == [6, 4, 0]
    np.testing.assert_allclose(seen["rewound"]["y0"], seen["decode"]["y0"][:, 4:], atol=1e-6)
    assert [refusal.partition(":")[0] for refusal in seen["refusals"]] == ["BAD_SIGNATURE"] * 3
    assert not np.allclose(seen["altered"]["scores"], seen["floats"]["scores"])  # The checksum alone lets it through.
    assert "cpu" in seen["backends"]


def test_node(site):
    check_every_entry(site.in_node(EVERY_ENTRY, inputs=shipped.INPUTS, **keys(site)))


@needs_chromium
def test_a_worker_in_chromium(site):
    check_every_entry(site.in_chromium(EVERY_ENTRY, worker=True, inputs=shipped.INPUTS, **keys(site)))


def test_the_package_is_under_100_kb(site):
    size = sum(path.stat().st_size for path in (site.folder / "node_modules" / "intarsia").iterdir())
    print(size, "bytes installed, and", (site.folder / "intarsia.tgz").stat().st_size, "packed")
    assert size < 100_000


MISTAKES = {
    "load(bytes.subarray(0, 999))": "BAD_FILE: .*cut short|BAD_FILE: .*truncated",
    "load('absent.inta')": "BAD_FILE: Cannot read absent.inta",
    "load(new Response('', { status: 404 }))": "BAD_FILE: .*404",
    "load('native.inta')": "UNSUPPORTED: .*--target",
    "load(7)": "BAD_ARGUMENT: An artifact is given as",
    "load(bytes, { publicKey: undefined })": "BAD_ARGUMENT: The public key",
    "load(bytes, { public_key: '' })": "BAD_ARGUMENT: There is no option 'public_key'",
    "session.run({ image })": "BAD_ARGUMENT: Input 'picks' is missing",
    "session.run({ image, picks, more: 1 })": "BAD_ARGUMENT: There is no input 'more'",
    "session.run({ image: image.data, picks })": "BAD_ARGUMENT: Input 'image' has sizes that vary",
    "session.run({ image, picks: new Int32Array(2) })": "BAD_ARGUMENT: .*Give a BigInt64Array",
    "session.run({ image, picks: [0.5, 1] })": "BAD_ARGUMENT: .*that int64 can hold",
    "session.run({ image: { ...image, shape: [3, 9, 3, 9] }, picks })": "BAD_ARGUMENT: .*'image'",
    "session.run({ image, picks: [0, 9] })": "MODEL_FAILED: .*range",
    "session.run({}, { entry: 'train' })": "BAD_ARGUMENT: There is no entry 'train'",
    "session.rewind(1)": "BAD_ARGUMENT: ",
    "load(bytes).then(async (other) => (await other.close(), other.run({ image, picks })))": "BAD_ARGUMENT: .*closed",
}


def test_each_mistake_names_its_cause_and_spoils_nothing(site):
    doubling = module_of(lambda b, x: b.add(x, x), x=Tensor((2,), F32))
    intarsia.compile(doubling, target="aarch64").save(site.folder / "native.inta")
    script = f"""
    const bytes = (await import("node:fs")).readFileSync("plain.inta"), {{ image, picks }} = given, messages = [];
    const session = await load(new Blob([bytes]));
    for (const act of [{", ".join(f"() => {call}" for call in MISTAKES)}]) messages.push(await failure(act));
    return [messages, await session.run(given)];
    """
    messages, outputs = site.in_node(script, **shipped.INPUTS["floats"])
    for message, (call, pattern) in zip(messages, MISTAKES.items()):
        assert re.match(pattern, message), f"{call} gave {message}"
    shipped.assert_right("floats", outputs)


def test_a_driver_in_javascript_runs_and_falls_back(site):
    model = module_of(lambda b, x: b.apply(nn.Tanh, b.add(x, x)), x=Tensor((4,), F32))
    intarsia.compile(model, target="web", place={"add": "gpu"}).save(site.folder / "device.inta")
    script = """
    const floats = (bytes) => new Float32Array(bytes.buffer, bytes.byteOffset, 4);
    const tripling = async ({ inputs: [x], outputs: [y] }) => floats(y).set(await floats(x).map((value) => 3 * value));
    const driver = (program) => [{ name: "gpu", probe: async () => ({ load: () => program }) }];
    const outcome = async (drivers) => {
      const session = await load("device.inta", { drivers });
      const runs = await Promise.all([session.run({ x: [0, 0, 0, 0] }), session.run(given)]);
      return [runs[1].y0, session.lastRun.regions.find(({ backend }) => backend === "gpu").cause];
    };
    const failing = driver(() => Promise.reject(new Error("the cable is out")));
    const strict = await load("device.inta", { drivers: failing, fallback: false });
    return Promise.all([...[driver(tripling), failing, []].map(outcome), failure(() => strict.run(given))]);
    """
    x = np.float32([0.1, 0.2, -0.3, 0.4])
    working, failing, absent, strict = site.in_node(script, x=x)
    for (y, _), factor in ((working, 3), (failing, 2), (absent, 2)):
        np.testing.assert_allclose(y, np.tanh(factor * x), rtol=1e-5)
    assert working[1] is None and "the cable is out" in failing[1] and "no 'gpu' driver" in absent[1]
    assert strict.startswith("DEVICE_FAILED") and "the cable is out" in strict


@needs_program("tsc", "node-typescript")
def test_typescript_accepts_the_manuals_examples_and_refuses_a_mistake(site):
    examples = re.findall("```js\n(.*?)```", (ROOT / "docs" / "web.md").read_text("utf-8"), re.S)
    names = "declare const pixels: Float32Array, ids: BigInt64Array, publicKey: string;\n"
    wrong = '// @ts-expect-error\nawait session.run({ x: "text" });\n'
    (site.folder / "use.ts").write_text(names + "".join(examples) + wrong)
    options = ("--noEmit", "--strict", "--target", "es2020", "--module", "es2022", "--moduleResolution", "node")
    run("tsc", *options, "--skipDefaultLibCheck", "use.ts", folder=site.folder)
