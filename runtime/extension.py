"""Imports the compiled extension, or raises an error that says how to build it."""

from pathlib import Path

from intarsia.support.errors import Error

__all__ = ["native"]

_CHECKOUT = Path(__file__).resolve().parents[1]
_REMEDY = f"Run `python setup.py -q build_ext --inplace` in {_CHECKOUT}."
_IN_CHECKOUT = (_CHECKOUT / "setup.py").exists()

try:
    from intarsia.runtime import _native as native
except ImportError as error:
    raise Error(
        f"The runtime is not built. {_REMEDY}"
        if _IN_CHECKOUT
        else f"The runtime cannot be imported: {error}. Install intarsia again."
    ) from error

if _IN_CHECKOUT:
    from intarsia.runtime.sources import extension_sources, headers

    # Times are compared in whole seconds, since setuptools drops the fraction when it copies the extension.
    _built = int(Path(native.__file__).stat().st_mtime)
    if any(int(source.stat().st_mtime) > _built for source in (*extension_sources(), *headers())):
        raise Error(f"The runtime's C sources have changed since it was built. {_REMEDY}")
