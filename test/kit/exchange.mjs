// Carries arrays between web.py and its scripts, as base64 in JSON.

function arrayOf(type, buffer) {
  const held = { bool: "uint8", float16: "uint16" }[type] ?? type;
  const name = held[0].toUpperCase() + held.slice(1);
  return new globalThis[`${held.endsWith("int64") ? "Big" : ""}${name}Array`](buffer);
}

export const decoded = (text) =>
  JSON.parse(text, (_, value) => {
    if (value?.base64 === undefined) return value;
    const bytes = Uint8Array.from(atob(value.base64), (char) => char.charCodeAt(0));
    return { data: arrayOf(value.type, bytes.buffer), shape: value.shape };
  });

const encoded = (outcome) =>
  JSON.stringify(outcome, (_, value) => {
    if (!ArrayBuffer.isView(value?.data) || !value.type) return value;
    const characters = Array.from(new Uint8Array(value.data.buffer), (byte) => String.fromCharCode(byte));
    return { base64: btoa(characters.join("")), type: value.type, shape: value.shape };
  });

export const failure = (act) =>
  Promise.resolve().then(act).then(() => "none", (error) => `${error.code}: ${error.message}`);

export async function report(script) {
  const body = encoded(await script().then((value) => ({ value }), (error) => ({ error: `${error.stack ?? error}` })));
  if (globalThis.process) process.stdout.write(body);
  else await fetch("/report", { method: "POST", body });
}
