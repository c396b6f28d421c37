"""Gives a model's inputs their shapes, from what the model declares and from `--shape` and `--dim`."""

from __future__ import annotations

import itertools
import logging
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from intarsia.dialects import dims
from intarsia.dialects.dims import Dim, Shape, Symbol
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.names import quoted

ShapeOptions: TypeAlias = Mapping[str, str | Sequence[int | str]]
"""Each input's shape: `(1, 3, 224, 224)`, "1x3x224x224" or "1,3,224,224". An entry may name a dimension."""

DimOptions: TypeAlias = Mapping[str, str | int | range | Sequence[int]]
"""Each dimension's sizes: 128 or "128"; `range(1, 513)` or "1..512"; `[1, 8]` or "1,8"."""

MAX_VARIANTS = 64
DEFAULT_ROOM = 4096
UNBOUNDED = "unbounded"
"""The name by which `--dim` sets `Sizes.room`."""

_BATCH = re.compile(r"(?i).*batch.*|[nb]|bs")
_LENGTH = re.compile(r"(?i).*(seq|len|time|frame|sample|token).*")


@dataclass(frozen=True)
class Input:
    """An input as its model declares it. A free dimension is a name or None, and an unranked shape is None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    example: tuple[int, ...] | None = None
    """The shape that the input was saved with. It supplies the free dimensions that the user does not set."""


@dataclass
class Siblings:
    """The information that is shared between the entries of one model while they are read."""

    inputs: dict[str, None] = field(default_factory=dict)
    dims: dict[str, None] = field(default_factory=dict)
    constants: dict[str, set[str]] = field(default_factory=dict)
    """The named buffers that each entry treats as constants."""
    states: set[str] = field(default_factory=set)
    """The buffers that some entry changes."""

    def check(self, sizes: Sizes) -> None:
        """Refuses a name in `--shape` or `--dim` that no entry has."""
        sizes.check_known(self.inputs, self.dims)


@dataclass(frozen=True)
class Sizes:
    """The user's choices for one graph."""

    shapes: Mapping[str, tuple[int | str, ...]]
    dims: Mapping[str, Dim]
    entry: str = ""
    siblings: Siblings | None = None
    """Set if the model has several entries, because a name that this entry lacks may belong to another."""
    context: int | None = None
    """How many positions the session caches, for a model that passes its past keys and values in and out."""

    def of_entry(self, entry: str, siblings: Siblings) -> Sizes:
        """Returns one entry's sizes. A shape that is given for `ENTRY/INPUT` holds for that entry alone."""
        prefix = f"{entry}/"
        own = {name.removeprefix(prefix): shape for name, shape in self.shapes.items() if name.startswith(prefix)}
        return replace(self, shapes={**self.shapes, **own}, entry=entry, siblings=siblings)

    @property
    def symbols(self) -> list[Symbol]:
        """The dimensions that were given a range."""
        return [symbol for name, size in self.dims.items() if name != UNBOUNDED for symbol in dims.symbols(size)]

    @property
    def room(self) -> int:
        """How many entries to plan for a size that depends on data, and that no tensor's shape bounds."""
        return dims.upper(self.dims.get(UNBOUNDED, DEFAULT_ROOM))

    def resolve(self, inputs: Sequence[Input]) -> list[Shape]:
        self._check_names(inputs)
        named = dict(self.dims)
        given = {input.name: self._given(input, named) for input in inputs if input.name in self.shapes}
        others = [input for input in inputs if input.name not in given]
        found = {input.name: _declared(input, named) for input in others}
        if unset := [input for input in others if None in found[input.name]]:
            raise ModelError(_unset_message(unset, named))
        given |= {name: tuple(dim for dim in shape if dim is not None) for name, shape in found.items()}
        return [given[input.name] for input in inputs]

    def _check_names(self, inputs: Sequence[Input]) -> None:
        names = [input.name for input in inputs]
        if len(set(names)) < len(names):
            raise ModelError(f"The model's inputs ({quoted(names)}) must each have a name of their own.")
        shapes = [*(input.shape or () for input in inputs), *self.shapes.values()]
        free = dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str))
        if self.siblings is None:
            self.check_known(names, free)
        else:
            self.siblings.inputs |= dict.fromkeys([*names, *(f"{self.entry}/{name}" for name in names)])
            self.siblings.dims |= free

    def check_known(self, names: Collection[str], free: Collection[str]) -> None:
        if unknown := [name for name in self.shapes if name not in names]:
            raise OptionError(f"--shape names {quoted(unknown)}, but the model's inputs are {quoted(names)}.")
        if unknown := [name for name in self.dims if name not in free and name != UNBOUNDED]:
            raise OptionError(
                f"--dim names {quoted(unknown)}, but the model's named dimensions are {quoted(free)}. "
                f"To name one, put it in a shape, as in --shape INPUT=1,{unknown[0]}."
            )

    def _given(self, input: Input, named: dict[str, Dim]) -> Shape:
        """Returns the shape from `--shape`, and records in `named` the sizes that it gives to named dimensions."""
        entries = self.shapes[input.name]
        flag = f"--shape {input.name}={'x'.join(map(str, entries))}"
        if unset := [entry for entry in entries if isinstance(entry, str) and entry not in self.dims]:
            raise OptionError(f"{flag} has '{unset[0]}' for a size. Write a number, or add --dim {unset[0]}=1..512.")
        shape = tuple(self.dims[entry] if isinstance(entry, str) else entry for entry in entries)
        declared = (None,) * len(shape) if input.shape is None else input.shape
        if len(declared) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(declared, shape)):
            raise OptionError(f"{flag} does not fit the model, where it is {_text(input)}. Only free sizes can be set.")
        for name, size in zip(declared, shape):
            if isinstance(name, str) and named.setdefault(name, size) != size and name in self.dims:
                raise OptionError(f"{flag} makes '{name}' {size}, and --dim makes it {named[name]}. Leave one out.")
        return shape


def _declared(input: Input, named: dict[str, Dim]) -> tuple[Dim | None, ...]:
    """Returns the shape that the model declares, with None for each size that nothing sets."""
    if input.shape is None:
        return (None,)
    shape: list[Dim | None] = []
    for axis, dim in enumerate(input.shape):
        size = named.get(dim) if isinstance(dim, str) else dim
        if size is None and (size := _default(input, axis)) is not None:
            flag = f"--dim {dim}=SIZE" if isinstance(dim, str) else f"--shape {input.name}=SHAPE"
            what = "batch dimension" if _is_batch(input.shape, axis) else f"dimension {axis}"
            logging.getLogger("intarsia").warning(
                "The %s of input '%s' is free, and is taken to be %d. Set it with %s.", what, input.name, size, flag
            )
            if isinstance(dim, str):
                named[dim] = size
        shape.append(size)
    return tuple(shape)


def _default(input: Input, axis: int) -> int | None:
    if input.example is not None:
        return input.example[axis]
    return 1 if _is_batch(input.shape or (), axis) else None


def _is_batch(shape: Sequence[int | str | None], axis: int) -> bool:
    says_so = [isinstance(dim, str) and bool(_BATCH.fullmatch(dim)) for dim in shape]
    if any(says_so):
        return says_so[axis] and (axis == 0 or "batch" in str(shape[axis]).lower())
    return axis == 0 and len(shape) > 1 and not _LENGTH.fullmatch(str(shape[0]))


def _unset_message(inputs: Sequence[Input], named: Mapping[str, Dim]) -> str:
    flags: dict[str, None] = {}
    for input in inputs:
        shape = input.shape
        if shape is None or any(dim is None and not _is_batch(shape, axis) for axis, dim in enumerate(shape)):
            sizes = [str(dim) if isinstance(dim, int) else "SIZE" for dim in shape or ()]
            flags[f"--shape {input.name}={'x'.join(sizes) or 'SHAPE'}"] = None
        else:
            flags |= {f"--dim {dim}=SIZE": None for dim in shape if isinstance(dim, str) and dim not in named}
    shapes = ", ".join(f"'{input.name}' is {_text(input)}" for input in inputs)
    return (
        f"The model has free dimensions: {shapes}. Set them with {' '.join(flags)}. "
        "--dim NAME=1..512 keeps one variable, and --shape INPUT=1x3x224x224 sets a whole shape."
    )


def _text(input: Input) -> str:
    if input.shape is None:
        return "of any shape"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in input.shape)}]"


def variants(shapes: ShapeOptions, dims: DimOptions) -> list[Sizes]:
    """Returns one `Sizes` for each combination of the listed dimensions."""
    parsed = {name: _parse_shape(name, shape) for name, shape in shapes.items()}
    choices = itertools.product(*(_parse_dim(name, value) for name, value in dims.items()))
    found = [Sizes(parsed, dict(zip(dims, choice))) for choice in itertools.islice(choices, MAX_VARIANTS + 1)]
    if len(found) > MAX_VARIANTS:
        raise OptionError(f"--dim lists over {MAX_VARIANTS} combinations of sizes. Use a range, such as 1..512.")
    return found


def _parse_shape(name: str, shape: str | Sequence[int | str]) -> tuple[int | str, ...]:
    def entry(item: int | str) -> int | str:
        return item.strip() if isinstance(item, str) and item.strip().isidentifier() else _size(item)

    try:
        if isinstance(shape, str):
            bare = shape.strip("[]() ").removesuffix(",")
            return tuple(map(entry, re.split("," if "," in bare else "[xX×]", bare))) if bare else ()
        return tuple(map(entry, shape))
    except (TypeError, ValueError):
        raise OptionError(f"--shape {name}={shape} is not a shape. Write it like 1x3x224x224.") from None


def _parse_dim(name: str, value: str | int | range | Sequence[int]) -> list[Dim]:
    try:
        if isinstance(value, str) and ".." in value:
            low, high = map(_size, value.split(".."))
            value = range(low, high + 1)
        if isinstance(value, range) and value.step == 1:
            return [dims.symbol(name, _size(value[0]), _size(value[-1]))]
        listed = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
        first, *rest = dict.fromkeys(map(_size, listed))
        return [first, *rest]
    except (TypeError, ValueError, IndexError):
        raise OptionError(
            f"--dim {name}={value} is not a size (128), a rising range (1..512) or a list (1,8)."
        ) from None


def _size(value: int | str) -> int:
    size = int(value) if isinstance(value, str) else operator.index(value)
    if not 0 <= size < 2**31:
        raise ValueError(size)
    return size
