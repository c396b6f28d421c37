from collections.abc import Callable
from typing import Any, NewType

import numpy as np
import numpy.typing as npt

Model = NewType("Model", object)
_Arrays = dict[str, npt.NDArray[Any]]
Span = tuple[str, str, str | None, int, int, int, int]  # as inta_span
Record = tuple[str | None, int, int, int, int, tuple[Span, ...]]  # as inta_record
Driver = int | tuple[str, Callable[[], tuple[object, str, str]]]  # an inta_driver's address, or a name and a probe

def open_model(path_or_aligned_data: bytes | npt.NDArray[np.uint8], /) -> Model: ...
def model_tensors(
    model: Model, outputs: bool, /
) -> list[tuple[str, str, tuple[int, ...], tuple[int, ...], float, int]]: ...
def model_drivers(model: Model, /) -> list[str]: ...
def model_has_state(model: Model, /) -> bool: ...
def builtin_drivers() -> list[str]: ...
def denylist_check(text: bytes, /) -> None: ...
def denylist_match(text: bytes, backend: str, op: str, version: str | None, /) -> int: ...

class Session:
    def __new__(
        cls,
        model: Model,
        threads: int,
        no_fallback: bool,
        adaptive: bool,
        profile: bool,
        deadline_us: int,
        retry_us: int,
        plan: str | None,
        denylist: bytes,
        settings: tuple[bytes, ...],
        drivers: tuple[Driver, ...],
        on_fallback: Callable[[Record], None],
        /,
    ) -> Session: ...
    # None, and nothing has run, unless `inputs` is a dict of just the right names and of dense arrays of their types.
    def run(self, inputs: object, bound_outputs: _Arrays | None, /) -> _Arrays | None: ...
    def last_run(self) -> Record: ...
    def reset(self) -> None: ...
    def set_objective(self, objective: int, latency_limit_us: float, /) -> None: ...
    def close(self) -> None: ...
