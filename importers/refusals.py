"""The errors that all readers share. They list missing operators together, and name the node at fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from intarsia.dialects import dims
from intarsia.dialects.types import VaryingShapeError
from intarsia.support import limits
from intarsia.support.errors import ModelError, OptionError, ShapeError


class Unsupported(ModelError):
    """A valid use of an operator that its rule cannot build. The message is a clause, which `blaming` completes."""


def refuse_missing(missing: Iterable[tuple[str, str]], defined: Container[str] = ()) -> None:
    """Raises one error that lists every `missing` pair of operator and node, unless the user has `defined` it."""
    nodes: dict[str, list[str]] = defaultdict(list)
    for operator, node in missing:
        if operator not in defined:
            nodes[operator].append(node)
    if nodes:
        lines = [
            f"  {operator} (node '{first}'{f' and {len(rest)} more' if rest else ''})"
            for operator, (first, *rest) in sorted(nodes.items())
        ]
        heading = f"The model uses {len(lines)} operator{'s' * (len(lines) > 1)} that Intarsia lacks:"
        remedy = "Define each with --operators, as docs/custom.md shows, or export the model without them."
        raise ModelError("\n".join([heading, *lines, remedy]))


def check_limits(ops: int, nesting: int = 0) -> None:
    if ops > limits.MAX_OPS:
        raise ModelError(f"The model has over {limits.MAX_OPS} ops, which is the limit. Compile it in parts.")
    if nesting > limits.MAX_NESTING:
        raise ModelError(
            f"The model nests subgraphs or functions over {limits.MAX_NESTING} deep, which is the limit. "
            "Check that none calls itself."
        )


class NodeError(ModelError):
    """An error whose message already names its node."""


class InvalidNode(NodeError, ShapeError):
    """A node whose operands do not fit. In a branch, that fails only the runs which take it."""

    def __init__(self, subject: str, complaint: str) -> None:
        super().__init__(f"{subject} is invalid: {complaint}. Check the model and its input shapes.")
        self.subject, self.complaint = subject, complaint


def no_size_suits(symbols: Iterable[dims.Symbol], node: str, complaint: str) -> OptionError:
    """Returns an error that blames the `--dim` ranges, since the model may be valid at other sizes."""
    ranges = " and ".join(f"{symbol.name}={symbol.low}..{symbol.high}" for symbol in symbols)
    return OptionError(
        f"No size in {ranges} suits the model: at {node}, {complaint}. "
        "Give --dim a range with a size that the model takes."
    )


MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError, SyntaxError)
"""The exceptions that a rule raises when a node's attributes or operands are not those of its operator."""


@contextmanager
def blaming(node: str, operator: str, where: str = "") -> Iterator[None]:
    """Turns any error in a rule into one that names the node. `where` is the node's place in the source."""
    subject = f"Node '{node}' ({operator}{f', {where}' if where else ''})"
    try:
        yield
    except NodeError:
        raise
    except VaryingShapeError as error:
        raise NodeError(f"{subject} is not supported: {error}. Give --dim one size, or a list of sizes.") from None
    except ShapeError as error:
        raise InvalidNode(subject, str(error)) from None
    except Unsupported as error:
        raise NodeError(f"{subject} is not supported: {error}. Export the model without that.") from None
    except MALFORMED as error:
        raise NodeError(f"{subject} is malformed ({type(error).__name__}: {error}). Export the model again.") from error
