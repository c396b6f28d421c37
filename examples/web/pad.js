// A canvas to draw on with a mouse, a pen or a finger. It calls `onChange` whenever its picture changes.

export function createPad(canvas, onChange) {
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const side = canvas.width;
  Object.assign(context, { lineWidth: side / 9, lineCap: "round", fillStyle: "white" });
  const wipe = () => context.fillRect(0, 0, side, side);
  let last = null;

  function drawTo({ clientX, clientY }) {
    const { left, top, width } = canvas.getBoundingClientRect();
    const point = [((clientX - left) * side) / width, ((clientY - top) * side) / width];
    context.beginPath();
    context.moveTo(...(last ?? point));
    context.lineTo(...(last = point));
    context.stroke();
    onChange();
  }

  canvas.addEventListener("pointerdown", drawTo);
  addEventListener("pointermove", (event) => last && drawTo(event));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (last = null));
  wipe();

  return {
    clear: () => (wipe(), onChange()),
    /** Fills the pad with the middle of a photo. */
    show(photo) {
      const size = Math.min(photo.width, photo.height);
      wipe();
      context.drawImage(photo, (photo.width - size) / 2, (photo.height - size) / 2, size, size, 0, 0, side, side);
      onChange();
    },
  };
}
