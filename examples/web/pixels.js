// Turns the pad's picture into a model's input. A model with one channel is taken to read handwriting.

/** The metadata's `image_scaling` is MEAN/STD in pixel values, or one of these names. */
const SCALINGS = { "0..1": "0/255", "-1..1": "127.5/127.5", "0..255": "0/1", imagenet: "123.675,116.28,103.53/58.395,57.12,57.375" };
const ARRAYS = { float32: Float32Array, uint8: Uint8Array, int8: Int8Array };

export function layoutOf({ name, type, shape }) {
  const isPlanar = shape[1] <= 3;
  const [channels, height, width] = isPlanar ? shape.slice(1) : [shape[3], shape[1], shape[2]];
  if (shape.length !== 4 || ![1, 3].includes(channels) || !(type in ARRAYS))
    throw new Error(`The model's input '${name}' is ${type}[${shape}], which is not an image.`);
  return { isPlanar, channels, height, width };
}

/** Returns the input, or null if the pad is blank. It also draws what the model will see on the canvas `seen`. */
export function inputOf(pad, seen, info, scaling = "0..1") {
  const { isPlanar, channels, height, width } = layoutOf(info);
  const ink = inkOf(pad);
  if (!ink) return null;
  const context = Object.assign(seen, { width, height }).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(channels === 1 ? ink : pad, 0, 0, width, height);

  const pixels = context.getImageData(0, 0, width, height).data;
  const [means, deviations] = (SCALINGS[scaling] ?? scaling).split("/").map((list) => list.split(",").map(Number));
  const data = new ARRAYS[info.type](channels * height * width);
  for (let i = 0; i < height * width; i++)
    for (let c = 0; c < channels; c++) {
      const byte = pixels[4 * i + c];
      const real = (byte - means[c % means.length]) / deviations[c % deviations.length];
      data[isPlanar ? c * height * width + i : i * channels + c] = { float32: real, uint8: byte, int8: byte - 128 }[info.type];
    }
  return { data, shape: [1, ...info.shape.slice(1)] };
}

/** Returns the strokes alone, white on black and centred in a square that they fill, or null if there are none. */
function inkOf(pad) {
  const side = pad.width;
  const image = pad.getContext("2d").getImageData(0, 0, side, side);
  const greys = Uint8Array.from({ length: side * side }, (_, i) => image.data[4 * i + 1]);
  const sorted = greys.toSorted();
  const paper = sorted[sorted.length >> 1];
  const threshold = Math.max(paper - sorted[0], sorted.at(-1) - paper) / 2;
  let [left, top, right, bottom] = [side, side, 0, 0];
  greys.forEach((grey, i) => {
    const [x, y, isInk] = [i % side, Math.floor(i / side), Math.abs(grey - paper) > threshold];
    image.data.fill(255 * isInk, 4 * i, 4 * i + 3);
    if (isInk) [left, top, right, bottom] = [Math.min(left, x), Math.min(top, y), Math.max(right, x), Math.max(bottom, y)];
  });
  if (left > right) return null;

  const size = Math.max((right - left) * (4 / 3), bottom - top) + 1; // The training digits have a margin at each side.
  const square = new OffscreenCanvas(size, size);
  const context = square.getContext("2d");
  context.fillRect(0, 0, size, size);
  context.putImageData(image, (size - left - right) / 2, (size - top - bottom) / 2);
  return square;
}
