import shutil
from pathlib import Path

import numpy as np
from kit.browser import needs_chromium
from kit.needs import needs_module
from kit.onnx_models import model_of
from kit.web import Site, needs_npm
from PIL import Image, ImageDraw

import intarsia

EXAMPLES = Path(__file__).parents[2] / "examples"
RING = [(0.5 + 0.18 * np.sin(angle), 0.5 - 0.3 * np.cos(angle)) for angle in np.linspace(0, 2 * np.pi, 20)]
STROKES = {
    "0": RING,
    "2": [(0.3, 0.3), (0.45, 0.2), (0.62, 0.28), (0.6, 0.45), (0.33, 0.8), (0.72, 0.8)],
    "7": [(0.3, 0.2), (0.7, 0.2), (0.45, 0.8)],
}

VISIT = """
const frame = Object.assign(document.createElement("iframe"), { src: "index.html", width: 1000, height: 700 });
await new Promise((resolve) => document.body.append(Object.assign(frame, { onload: resolve })));
const page = frame.contentWindow, element = (id) => page.document.getElementById(id);
const until = async (id, holds) => {
  for (let tries = 0; !holds(element(id).textContent); tries++) {
    if (tries > 3000) throw new Error(`#${id} is '${element(id).textContent}'. ${element("status").textContent}`);
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  return element(id).textContent;
};
const answerTo = async (act) => {
  element("clear").click();
  await until("answer", (text) => !text).then(act);
  return until("answer", Boolean);
};
const draw = (points) => {
  const { left, top, width } = element("pad").getBoundingClientRect();
  const send = (type, [x, y]) => element("pad").dispatchEvent(
    new page.PointerEvent(`pointer${type}`, { clientX: left + x * width, clientY: top + y * width, bubbles: true }));
  send("down", points[0]), points.forEach((point) => send("move", point)), send("up", points.at(-1));
};
const drop = async (...names) => {
  const dataTransfer = new page.DataTransfer();
  for (const name of names) dataTransfer.items.add(new page.File([await (await fetch(name)).blob()], name));
  page.dispatchEvent(new page.DragEvent("drop", { dataTransfer }));
};
await until("status", (text) => text.includes("loaded"));
const answers = [];
for (const points of given.strokes) answers.push(await answerTo(() => draw(points)));
answers.push(await answerTo(() => drop("chalk.jpg")));
const [time, regions] = [element("time").textContent, element("regions").textContent];
answers.push(await answerTo(() => drop("colours.inta", "chalk.jpg")));
await drop("broken.inta");
return { answers, time, regions, complaint: await until("status", (text) => !text.includes("loaded")) };
"""


@needs_chromium
@needs_npm
@needs_module("sklearn", "scikit-learn")
def test_the_page_reads_drawings_and_photos(trained_digits, tmp_path):
    shutil.copytree(EXAMPLES / "web", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    intarsia.compile(trained_digits / "digits.onnx", target="web").save(tmp_path / "model.inta")
    colours = model_of("(float[1, 3, 4, 4] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    intarsia.compile(colours, target="web", metadata={"labels": "red\n<b>green\nblue"}).save(tmp_path / "colours.inta")
    (tmp_path / "broken.inta").write_bytes(b"?" * 500)
    photo = Image.new("RGB", (640, 480), "darkgreen")
    ImageDraw.Draw(photo).line([(80 + 480 * x, 480 * y) for x, y in RING], "white", 45, "curve")
    photo.save(tmp_path / "chalk.jpg")

    seen = Site(tmp_path).in_chromium(VISIT, strokes=list(STROKES.values()))
    assert seen["answers"] == [*STROKES, "0", "<b>green"]
    assert seen["time"].endswith(" ms") and seen["regions"].startswith("cpu")
    assert "not an Intarsia artifact" in seen["complaint"]
