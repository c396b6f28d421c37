/* Lets a driver find a shared library at run time with `dlopen` and `dlsym`, on Windows too. */
#ifndef INTARSIA_LIBRARIES_H
#define INTARSIA_LIBRARIES_H

#include <stdio.h>
#include <string.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { RTLD_NOW };

/* The working directory is not searched, since anyone may have put a library there. */
static inline void *dlopen(const char *name, int mode) {
  return (void)mode, LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static inline void *dlsym(void *library, const char *name) { return (void *)GetProcAddress(library, name); }

static inline const char *dlerror(void) {
  return GetLastError() == ERROR_MOD_NOT_FOUND ? "it was not found" : "Windows refused it";
}
#else
#include <dlfcn.h>
#endif

/* Returns the first of these libraries that loads. If none does, `why` gets the loader's message for the first that
 * exists, or else for the first of all. */
static inline void *open_first(const char *const *names, size_t count, char *why, size_t size) {
  for (size_t i = 0, is_explained = 0; i < count; i++) {
    void *library = dlopen(names[i], RTLD_NOW);
    if (library) return library;
    const char *said = dlerror();
    const int is_there = said && !strstr(said, "uch file") && !strstr(said, "not found");
    if (!i || (is_there && !is_explained)) snprintf(why, size, "%s", said ? said : names[i]);
    is_explained |= is_there;
  }
  return NULL;
}

#endif
