"""Builds the npm package: the C library as WebAssembly, inside the JavaScript that wraps it."""

from __future__ import annotations

import base64
import json
from importlib.metadata import version

from intarsia.codegen.cache import cached
from intarsia.codegen.toolchain import workspace
from intarsia.runtime import sources
from intarsia.support import llvm

_FOLDER = sources.ROOT / "web"
_REPLACED = ("cpu.c", "cpu_features.c")
"""web/web_drivers.c takes the place of these."""

_COMPILE = (
    *("-target", "wasm32-wasip1", *sources.FLAGS, "-Oz", "-Werror", "-DINTA_BARE", "-fno-builtin-malloc"),
    *(f"-isystem{llvm.LIBC_HEADERS / name}" for name in ("wasm-wasi-musl", "generic-musl")),
)
_LINK = (
    *("--no-entry", "--strip-all", "--compress-relocations", "--stack-first", "-zstack-size=1048576"),
    *("--export-table", "--growable-table", "--export=__stack_pointer"),  # An artifact's modules share these.
)

_README = """\
# intarsia

Runs a model from `intarsia compile --target web` in a browser, a worker or node.

```js
import { load } from "intarsia";

const session = await load("model.inta");
const { y } = await session.run({ x: { data: float32Array, shape: [1, 3, 224, 224] } }); // y.data, y.shape
```

`index.d.ts` documents the rest.
"""


def npm_package() -> dict[str, bytes]:
    """Returns the files. The WebAssembly is held in a script, so that no bundler or server needs setting up for it."""
    description = {
        "name": "intarsia",
        "version": version("intarsia"),
        "description": "Runs models compiled by Intarsia in a browser, a worker or node",
        "type": "module",
        "main": "index.js",
        "types": "index.d.ts",
        "exports": {".": {"types": "./index.d.ts", "default": "./index.js"}},
        "sideEffects": False,
        "files": ["*.js", "*.d.ts"],
        "engines": {"node": ">=20.16"},
    }
    return {
        **{path.name: path.read_bytes() for path in sorted((_FOLDER / "package").iterdir())},
        "wasm.js": b'// The C library, as WebAssembly in base64.\nexport default "%s";\n' % base64.b64encode(_wasm()),
        "package.json": json.dumps(description, indent=2).encode() + b"\n",
        "README.md": _README.encode(),
    }


def _wasm() -> bytes:
    paths = [*(path for path in sources.c_sources() if path.name not in _REPLACED), *sorted(_FOLDER.glob("*.c"))]

    def build() -> bytes:
        with workspace() as folder:
            llvm.clang(*_COMPILE, "-c", *paths, folder=folder)
            llvm.zig("wasm-ld", *_LINK, *(f"{path.stem}.o" for path in paths), "-o", "library", folder=folder)
            return (folder / "library").read_bytes()

    texts = (path.read_text("utf-8") for path in (*paths, *sources.headers(), _FOLDER / "glue.h"))
    return cached([llvm.version(), *_COMPILE, *_LINK, *texts], build)
