"""Writes the CMake package, which gives the target Intarsia::runtime."""

from intarsia.runtime import sources
from intarsia.tools.runtime_package.library import Library

CONFIG_FILE = "lib/cmake/Intarsia/IntarsiaConfig.cmake"

_CONFIG = """\
# find_package(Intarsia), then target_link_libraries(app PRIVATE Intarsia::runtime).
if(NOT TARGET Intarsia::runtime)
  get_filename_component(_intarsia "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
{definition}
  target_include_directories({name} INTERFACE "${{_intarsia}}/include")
  target_link_libraries({name} INTERFACE {libraries})
endif()
"""
_ARCHIVE = """\
  add_library(Intarsia::runtime STATIC IMPORTED)
  set_target_properties(Intarsia::runtime PROPERTIES IMPORTED_LOCATION "${_intarsia}/lib/libintarsia.a")"""
_DLL = """\
  add_library(Intarsia::runtime SHARED IMPORTED)
  set_target_properties(Intarsia::runtime PROPERTIES
    IMPORTED_LOCATION "${_intarsia}/bin/intarsia.dll" IMPORTED_IMPLIB "${_intarsia}/lib/intarsia.lib")"""
_FROM_SOURCE = """\
  enable_language(C)
  file(GLOB _intarsia_sources "${{_intarsia}}/src/runtime/core/*.c" "${{_intarsia}}/src/runtime/drivers/*.c")
  add_library(intarsia STATIC ${{_intarsia_sources}})
  add_library(Intarsia::runtime ALIAS intarsia)
  target_compile_options(intarsia PRIVATE {flags})
  add_executable(intarsia-run EXCLUDE_FROM_ALL "${{_intarsia}}/src/runtime/runner/main.c")
  target_link_libraries(intarsia-run intarsia)"""


def config(library: Library, is_prebuilt: bool) -> bytes:
    system, flags = library.target.system, " ".join(f'"{flag}"' for flag in library.flags)
    prebuilt = _DLL if system == "windows" else _ARCHIVE
    return _CONFIG.format(
        name="Intarsia::runtime" if is_prebuilt else "intarsia",
        definition=prebuilt if is_prebuilt else _FROM_SOURCE.format(flags=flags),
        libraries=" ".join(sources.POSIX_LIBRARIES) if system == "linux" else "${CMAKE_DL_LIBS}",
    ).encode()
