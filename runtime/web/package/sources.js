// Fetches an artifact, and checks its signature with Web Crypto.
import { IntarsiaError, badArgument } from "./errors.js";

const tagOf = (value) => value?.[Symbol.toStringTag];

export async function bytesOf(source) {
  source = await source;
  if (typeof source === "string" || source instanceof URL) source = await fetched(source);
  if (source?.ok === false) throw unreadable(source.url, `the server answered ${source.status}`);
  if (source?.arrayBuffer) source = await source.arrayBuffer();
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (tagOf(source)?.endsWith("ArrayBuffer")) return new Uint8Array(source);
  throw badArgument("An artifact is given as its bytes, a URL, a Response or a Blob.");
}

async function fetched(place) {
  const files = globalThis.process?.getBuiltinModule?.("node:fs/promises"); // A bundler does not follow this import.
  try {
    if (!files || /^(https?|data|blob):/i.test(place)) return await fetch(place);
    return await files.readFile(/^file:/i.test(place) ? new URL(place) : place);
  } catch (cause) {
    throw unreadable(place, cause.message, { cause });
  }
}

const unreadable = (place, reason, options) =>
  new IntarsiaError("BAD_FILE", `Cannot read ${place}: ${reason}. Check the address.`, options);

/** Web Crypto is asynchronous, so C is asked twice: for what the signature covers, and then with the verdict. */
export async function verify(instance, address, size, publicKey) {
  const key = await imported(publicKey);
  let verdict;
  instance.on.signature = (_, message, length, signature) => {
    verdict = crypto.subtle.verify("Ed25519", key, instance.view(signature, 64), instance.view(message, length));
    return 0;
  };
  instance.c.verify(address, size);
  const valid = await verdict;
  instance.on.signature = () => valid;
  instance.check(instance.c.verify(address, size));
}

async function imported(key) {
  if (!globalThis.crypto?.subtle)
    throw new IntarsiaError("UNSUPPORTED", "A signature cannot be checked without Web Crypto. Serve the page over HTTPS.");
  if (key?.algorithm?.name === "Ed25519" && key.type === "public") return key;
  try {
    const pem = typeof key === "string" ? key : new TextDecoder().decode(key);
    const der = atob(pem.match(/-----BEGIN PUBLIC KEY-----([^-]*)-----END/)[1]);
    const bytes = Uint8Array.from(der, (char) => char.charCodeAt(0));
    return await crypto.subtle.importKey("spki", bytes, "Ed25519", false, ["verify"]);
  } catch (cause) {
    if (cause.name === "NotSupportedError")
      throw new IntarsiaError("UNSUPPORTED", "This browser has no Ed25519, so it cannot check the signature.", { cause });
    throw badArgument("The public key is not an Ed25519 public key. Give the text of its PEM file, or a CryptoKey.");
  }
}
