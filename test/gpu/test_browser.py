"""The webgpu backend in Chromium, on SwiftShader: a second implementation, and one without f16."""

import numpy as np
import pytest
from kit import gpus
from kit.browser import needs_chromium
from kit.numerics import build
from kit.onnx_models import feed_for, oracle
from kit.web import Site, needs_npm

import intarsia
from intarsia.dialects.evaluator import evaluate

pytestmark = [needs_chromium, needs_npm]
FLAGS = ("--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")
FOR_WEB = {"target": "web", "backends": ["webgpu"], "partitioner": "priority"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    intarsia.compile(gpus.attender(), **FOR_WEB).save(site.folder / "attender.inta")
    return site


def test_layers_a_cache_and_a_lost_device(site):
    cases, module = build(lambda c: (gpus.quantized_layers(c), gpus.varying_layers(c), gpus.functions(c)))
    inputs = cases.inputs(cases.runs[1])
    intarsia.compile(module, fallback=False, **FOR_WEB).save(site.folder / "layers.inta")
    x = feed_for(gpus.SKIPPING, n=100)
    intarsia.compile(gpus.SKIPPING, place={"tanh": "cpu"}, dims={"n": 100}, **FOR_WEB).save(site.folder / "skip.inta")
    script = """
    const layers = await (await load("layers.inta", { fallback: false })).run(given.inputs);
    const copies = [];
    for (const [owner, name] of [[GPUQueue, "writeBuffer"], [GPUCommandEncoder, "copyBufferToBuffer"]]) {
      const copy = owner.prototype[name];
      owner.prototype[name] = function (...all) {
        if (all[4] === given.x.x.data.byteLength) copies.push(name);
        return copy.apply(this, all);
      };
    }
    const skipped = (await (await load("skip.inta", { fallback: false })).run(given.x)).y;
    let device;
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (options) {
      return (device = await requestDevice.call(this, options));
    };
    const [session, steps] = [await load("attender.inta"), []];
    const run = (start, stop) =>
      session.run({ ids: { data: given.ids.data.slice(start, stop), shape: [1, stop - start] } });
    const step = async (start, stop) => steps.push([(await run(start, stop)).y0, session.lastRun.regions[0].cause]);
    await step(0, 70);
    await step(70, 71);
    const full = await failure(() => run(0, 80));
    await step(71, 73);
    device.destroy();
    await step(73, 80);
    return { layers, skipped, copies, steps, full };
    """
    seen = site.in_chromium(script, *FLAGS, inputs=inputs, x=x, ids=gpus.IDS)
    cases.compare(seen["layers"], evaluate(module.body.block.first_op, inputs))
    np.testing.assert_allclose(seen["skipped"], oracle(gpus.SKIPPING, x)["y"], atol=1e-5)
    assert seen["copies"] == ["writeBuffer", "copyBufferToBuffer"] * 2
    pieces, causes = zip(*seen["steps"])
    np.testing.assert_allclose(np.hstack(pieces), gpus.attending(), atol=2e-3)
    assert causes[:3] == (None,) * 3 and "was lost" in causes[3]
    assert seen["full"].startswith("MODEL_FAILED") and "context is full" in seen["full"]


def test_the_cpu_stands_in_where_there_is_no_webgpu(site):
    script = """
    const session = await load("attender.inta");
    return [(await session.run(given)).y0, session.devices[0].problem];
    """
    result, problem = site.in_node(script, ids=gpus.IDS)
    np.testing.assert_allclose(result, gpus.attending(), atol=2e-3)
    assert "no navigator.gpu" in problem
