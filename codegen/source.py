"""Writes C. Indices are `dims` expressions, with a bounded symbol for each loop, so their arithmetic simplifies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from intarsia.codegen.indexing import unravel
from intarsia.codegen.tables import Tables as Tables  # Backends in other packages import it from here.
from intarsia.dialects import dims
from intarsia.dialects.dims import Dim, Shape

IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_LOCAL = "\0"
"""The prefix of the symbols that stand for C variables. No name in a model can contain it."""


class Source:
    """The statements of one C function."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.headers: list[str] = ["prelude.h"]
        self.shared: dict[str, str] = {}
        """The static functions that it calls, by name. A translation unit defines each once, for all its callers."""
        # Each line is paired with the name that it defines, if it does nothing else.
        self._lines: list[tuple[str, str | None]] = []
        self._scopes: list[dict[Hashable, str]] = [{}]
        self._counts: Counter[str] = Counter()

    def include(self, header: str) -> None:
        """Includes a header by its path under codegen/, such as "loops/scalars.h"."""
        if header not in self.headers:
            self.headers.append(header)

    def fresh(self, prefix: str = "v") -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def line(self, text: str) -> None:
        self._lines.append(("  " * len(self._scopes) + text, None))

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line("}")

    def recall(self, key: Hashable) -> str | None:
        """Returns what was remembered under `key`, in this block or an enclosing one."""
        return next((scope[key] for scope in reversed(self._scopes) if key in scope), None)

    def remember(self, key: Hashable, text: str) -> str:
        self._scopes[-1][key] = text
        return text

    def define(self, type_name: str, text: str, prefix: str = "v") -> str:
        """Names the value that an expression has here. The line is dropped if nothing uses the name."""
        name = self.fresh(prefix)
        declaration = f"{type_name}const {name}" if type_name.endswith("*") else f"const {type_name} {name}"
        self._lines.append(("  " * len(self._scopes) + f"{declaration} = {text};", name))
        return name

    def variable(self, type_name: str, initial: str, prefix: str = "v") -> str:
        self.line(f"{type_name} {(name := self.fresh(prefix))} = {initial};")
        return name

    def let(self, value: Dim | str, low: int | None = None, high: int | None = None) -> Dim:
        """Assigns an index to a variable. The caller guarantees the bounds, and must give both for C text."""
        if not isinstance(value, str):
            low = dims.lower(value) if low is None else max(low, dims.lower(value))
            high = dims.upper(value) if high is None else min(high, dims.upper(value))
        assert low is not None and high is not None
        if isinstance(value, int):
            return value
        return self.local(self.define("inta_index", self._text(value), "i"), low, high)

    @staticmethod
    def local(name: str, low: int, high: int) -> Dim:
        """Wraps a C variable of type `inta_index` as an index. Empty bounds mean that the code is never reached."""
        return dims.symbol(_LOCAL + name, low, max(low, high))

    @contextmanager
    def loop(self, start: Dim, stop: Dim, step: int = 1) -> Iterator[Dim]:
        """Opens a loop, and yields its index. One that runs exactly once becomes a plain block."""
        if dims.at_most(start + 1, stop) and dims.at_most(stop, start + step):
            with self.block():
                yield start
            return
        name, last = self.fresh("i"), dims.upper(stop) - 1
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        with self.block(f"for (inta_index {name} = {self.index(start)}; {name} < {self.index(stop)}; {advance})"):
            yield self.local(name, dims.lower(start), last - (last - start) % step if isinstance(start, int) else last)

    @contextmanager
    def loops(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        """Opens a loop nest over every index of `shape`, in row-major order."""
        with ExitStack() as nest:
            yield tuple(0 if size == 1 else nest.enter_context(self.loop(0, size)) for size in shape)

    def unravel(self, flat: Dim, shape: Sequence[Dim]) -> Shape:
        """Works like `indexing.unravel`, but each division is done once and kept in a variable."""
        return tuple(map(self.named, unravel(flat, shape), shape))

    def named(self, index: Dim, size: Dim) -> Dim:
        """Returns an index that is below `size`, in a variable if it takes a division or a comparison to compute."""
        if not any(isinstance(atom, dims.Application) for monomial, _ in dims.terms(index) for atom in monomial):
            return index
        high, key = dims.upper(size) - 1, ("index", index)
        name = self.recall(key) or self.remember(key, self.define("inta_index", self.index(index), "i"))
        return self.local(name, max(dims.lower(index), 0), min(dims.upper(index), high))

    def index(self, dim: Dim) -> str:
        """Returns an index as C text. It may be a sum, so put it in parentheses before multiplying it."""
        return dims.render(dim, self._symbol_text, _call_text)

    def _text(self, value: Dim | str) -> str:
        return value if isinstance(value, str) else self.index(value)

    def _symbol_text(self, symbol: dims.Symbol) -> str:
        if symbol.name.startswith(_LOCAL):
            return symbol.name.removeprefix(_LOCAL)
        return self.size_text(self.tables.symbol(symbol))

    def size_text(self, number: int) -> str:
        """Returns C for the value of one of the model's symbols."""
        return f"(inta_index)frame->dims[{number}]"

    def statements(self) -> str:
        kept: list[str] = []
        used: set[str] = set()
        for text, name in reversed(self._lines):
            if name is None or name in used:
                kept.append(text)
                used.update(IDENTIFIER.findall(text))
        return "".join(f"{text}\n" for text in reversed(kept))


def _call_text(call: dims.Application, left: str, right: str) -> str:
    if call.function in ("floordiv", "mod") and dims.lower(call.left) >= 0 and dims.lower(call.right) > 0:
        dividend, divisor = (text if text.isalnum() else f"({text})" for text in (left, right))
        return f"({dividend} {'/' if call.function == 'floordiv' else '%'} {divisor})"
    return f"inta_{call.function}({left}, {right})"
