"""Prints the C that the generators write as WGSL, so that an op, or a function of a header, is written only once.

C leaves its conversions unsaid, and WGSL wants each one. So the printer types every expression as C would.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pycparser import CParser
from pycparser import c_ast as c

from intarsia.codegen.gpu.wgsl_types import (
    LANES,
    LONG,
    SPELLINGS,
    SYNONYMS,
    Typed,
    canonical,
    converted,
    literal,
    promoted,
    signedness,
    spelled,
)

_TYPEDEFS = "".join(f"typedef int {name};" for name in sorted({*SPELLINGS, *SYNONYMS} - {"int", "float"}))
_KINDS = {spelling: kind for kind, spelling in reversed(list(SPELLINGS.items()))}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_ON_LONGS: Mapping[str, str] = {
    "+": "long_add({x}, {y})",
    "-": "long_sub({x}, {y})",
    "*": "long_mul({x}, {y})",
    "/": "long_div_{sign}({x}, {y})",
    "%": "long_rem_{sign}({x}, {y})",
    "<<": "long_left({x}, {y})",
    ">>": "long_right_{sign}({x}, {y})",
    "==": "all({x} == {y})",
    "!=": "any({x} != {y})",
    "<": "long_less_{sign}({x}, {y})",
    ">": "long_less_{sign}({y}, {x})",
    "<=": "(!long_less_{sign}({y}, {x}))",
    ">=": "(!long_less_{sign}({x}, {y}))",
}


class Printer:
    """Translates C functions to WGSL. `builtins` are the functions that are written in WGSL already."""

    def __init__(self, texts: Sequence[str], builtins: Mapping[str, str]) -> None:
        unit = CParser().parse("\n".join((_TYPEDEFS, *texts)))
        self.functions: dict[str, Any] = {each.decl.name: each for each in unit.ext if isinstance(each, c.FuncDef)}
        self._signatures = {name: _signature(text) for name, text in builtins.items()}
        for name, function in self.functions.items():
            self._signatures[name] = [_kind(each) for each in _parameters(function)], _kind(function.decl)
        self._scope: ChainMap[str, Typed] = ChainMap()
        self._pointers: Mapping[str, str] = {}
        self._result = "void"

    def function(self, name: str) -> str:
        """Prints a function. WGSL's parameters cannot be assigned, so each that C assigns is copied to a variable."""
        parameters, self._result = _parameters(self.functions[name]), self._signatures[name][1]
        self._scope, self._pointers = ChainMap(), {}
        listed = ", ".join(f"{each.name}_in: {spelled(_kind(each))}" for each in parameters)
        assigned = set(_assigned(self.functions[name].body))
        copies = "".join(f"  var {each.name}_ = {each.name}_in;\n" for each in parameters if each.name in assigned)
        for each in parameters:
            self._scope[each.name] = Typed(f"{each.name}_{'in' * (each.name not in assigned)}", _kind(each))
        return f"fn {name}({listed}) -> {spelled(self._result)} {{\n{copies}{self._block(self.functions[name].body)}}}"

    def body(self, name: str, pointers: Mapping[str, str], arrays: Mapping[str, str]) -> str:
        """Prints a kernel's statements. Its operands and its local arrays are given with their elements' types."""
        known = {"inta_group": "int", "inta_item": "int", **arrays}
        self._scope = ChainMap({name: Typed(name, canonical(kind)) for name, kind in known.items()})
        self._pointers, self._result = pointers, "void"
        return self._block(self.functions[name].body)

    def _block(self, node: Any) -> str:
        self._scope = self._scope.new_child()
        members = (node.block_items or ()) if isinstance(node, c.Compound) else [node] if node else ()
        text = "".join(f"  {line}\n" for member in members for line in self._statement(member).splitlines())
        self._scope = self._scope.parents
        return text

    def _statement(self, node: Any) -> str:
        match node:
            case c.Compound():
                return f"{{\n{self._block(node)}}}"
            case c.Decl():
                return self._declaration(node)
            case c.DeclList() | c.ExprList():
                return "\n".join(map(self._statement, node))
            case c.If():
                otherwise = f" else {{\n{self._block(node.iffalse)}}}" if node.iffalse else ""
                return f"if {self._as(node.cond, 'bool')} {{\n{self._block(node.iftrue)}}}{otherwise}"
            case c.For(init=None):
                head = f"loop {{\n  if !{self._as(node.cond, 'bool')} {{ break; }}\n{self._block(node.stmt)}"
                return f"{head}  continuing {{ {self._statement(node.next)} }}\n}}"
            case c.For():
                return self._statement(c.Compound([node.init, c.For(None, node.cond, node.next, node.stmt)]))
            case c.Return():
                return f"return {self._as(node.expr, self._result)};" if node.expr else "return;"
            case c.Assignment():
                value = node.rvalue if node.op == "=" else c.BinaryOp(node.op[:-1], node.lvalue, node.rvalue)
                return self._assignment(node.lvalue, value)
            case c.UnaryOp(op="p++" | "p--"):
                return self._assignment(node.expr, c.BinaryOp(node.op[-1], node.expr, c.Constant("int", "1")))
            case c.Cast() | c.EmptyStatement():  # A cast to void only quiets C compilers.
                return ""
        return f"{self._expression(node).text};"

    def _declaration(self, node: Any) -> str:
        """Prints a declaration. A suffix keeps C's names apart from WGSL's types and its many reserved words."""
        kind, name = _kind(node), f"{node.name}_"
        if isinstance(node.type, c.ArrayDecl) and node.init:
            text = f"var {name} = array({', '.join(self._as(each, kind) for each in node.init)});"
        elif isinstance(node.type, c.ArrayDecl):
            text = f"var {name}: array<{spelled(kind)}, {node.type.dim.value}>;"
        else:
            text = f"{'let' if 'const' in node.quals else 'var'} {name} = {self._as(node.init, kind)};"
        self._scope[node.name] = Typed(name, kind)
        return text

    def _assignment(self, target: Any, value: Any) -> str:
        if isinstance(target, c.ArrayRef) and (name := target.name.name) in self._pointers:
            return f"set_{name}({self._as(target.subscript, 'int')}, {self._as(value, self._pointers[name])});"
        place = self._expression(target)
        return f"{place.text} = {self._as(value, place.kind)};"

    def _as(self, node: Any, kind: str) -> str:
        return converted(self._expression(node), kind).text

    def _expression(self, node: Any) -> Typed:
        match node:
            case c.Constant():
                return _constant(node.value.lower())
            case c.ID():
                return self._scope[node.name]
            case c.Cast():
                return converted(self._expression(node.expr), _kind(node.to_type))
            case c.ArrayRef() if (name := node.name.name) in self._pointers:
                return Typed(f"{name}({self._as(node.subscript, 'int')})", canonical(self._pointers[name]))
            case c.ArrayRef():
                array = self._expression(node.name)
                return Typed(f"{array.text}[{self._as(node.subscript, 'int')}]", array.kind)
            case c.StructRef():
                vector = self._expression(node.name)
                return Typed(f"{vector.text}.{node.field.name}", LANES[vector.kind])
            case c.FuncCall():
                kinds, result = self._signatures[node.name.name]
                return Typed(f"{node.name.name}({', '.join(map(self._as, node.args or (), kinds))})", result)
            case c.TernaryOp():  # Both sides are evaluated, which WGSL defines for every operand.
                sides = self._expression(node.iffalse), self._expression(node.iftrue)
                kind = promoted(*(side.kind for side in sides))
                texts = ", ".join(converted(side, kind).text for side in sides)
                return Typed(f"select({texts}, {self._as(node.cond, 'bool')})", kind)
            case c.UnaryOp(op="sizeof"):
                return literal(int(re.sub(r"\D", "", _kind(node.expr))) // 8, "uint32_t")
            case c.UnaryOp():
                return _unary(node.op, self._expression(node.expr))
            case c.BinaryOp():
                return _binary(node.op, self._expression(node.left), self._expression(node.right))
        raise NotImplementedError(f"WGSL has no spelling for this C: {node}")


def _unary(op: str, x: Typed) -> Typed:
    if op == "!":
        return Typed(f"(!{converted(x, 'bool').text})", "bool")
    x = converted(x, promoted(x.kind))
    if op == "-" and x.number is not None:
        return literal(-x.number, x.kind)
    if op == "-" and x.kind in ("uint32_t", *LONG):
        return _binary("-", literal(0, x.kind), x)
    return Typed(f"({op}{x.text})", x.kind)


def _binary(op: str, x: Typed, y: Typed) -> Typed:
    if op in ("&&", "||"):
        return Typed(f"({converted(x, 'bool').text} {op[0]} {converted(y, 'bool').text})", "bool")
    if op in ("==", "!=") and x == y and x.kind == "float":  # WGSL may assume that there is no NaN.
        return Typed(f"({'!' * (op == '==')}inta_is_nan({x.text}))", "bool")
    is_shift = op in ("<<", ">>")
    kind = promoted(x.kind) if is_shift else promoted(x.kind, y.kind)
    x, y = converted(x, kind), converted(y, LANES.get(kind, "uint32_t") if is_shift else kind)
    y = converted(y, kind) if kind in LANES else y
    form = _ON_LONGS[op] if kind in LONG and op in _ON_LONGS else "({x} {op} {y})"
    if kind == "float" and op in ("+", "-", "*", "/") and None in (x.number, y.number):
        form = f"inta_pinned{form}"
    return Typed(form.format(x=x.text, y=y.text, op=op, sign=signedness(kind)), "bool" if op in _COMPARISONS else kind)


def _constant(text: str) -> Typed:
    is_hex = text.startswith("0x")
    if "p" in text if is_hex else "." in text or "e" in text:
        return literal((float.fromhex if is_hex else float)(text.removesuffix("f")), "float")
    number = int(text.rstrip("ul"), 0)
    is_long = "l" in text or number >= (2**32 if "u" in text else 2**31)
    return literal(number, f"{'u' * ('u' in text)}int{64 if is_long else 32}_t")


def _kind(node: Any) -> str:
    return canonical(node.names[0]) if isinstance(node, c.IdentifierType) else _kind(node.type)


def _parameters(function: Any) -> list[Any]:
    return [each for each in function.decl.type.args if isinstance(each, c.Decl)]


def _assigned(node: Any) -> Iterator[str]:
    match node:
        case c.Assignment(lvalue=c.ID(name=name)) | c.UnaryOp(op="p++" | "p--", expr=c.ID(name=name)):
            yield name
    for child in node:
        yield from _assigned(child)


def _signature(builtin: str) -> tuple[list[str], str]:
    head = builtin.partition("{")[0]
    result = re.search(r"-> (\w+)", head)
    return [_KINDS[each] for each in re.findall(r": (\w+)", head)], _KINDS[result[1]] if result else "void"
