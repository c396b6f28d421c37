/* Lets a driver find a shared library at run time with `dlopen` and `dlsym`, on Windows too. */
#ifndef INTARSIA_LIBRARIES_H
#define INTARSIA_LIBRARIES_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { RTLD_NOW };

/* The working directory is not searched, since anyone may have put a library there. */
static inline void *dlopen(const char *name, int mode) {
  return (void)mode, LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static inline void *dlsym(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
#else
#include <dlfcn.h>
#endif

#endif
