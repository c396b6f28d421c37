/* Code that `intarsia runtime --link` builds into the library, for systems that cannot load code as they run. */
#ifndef INTARSIA_LINKED_H
#define INTARSIA_LINKED_H

#include <stddef.h>

#include "../../support/kernel_abi.h"

/* WASI's is an object file, which is found by its name. */
typedef struct {
  const char *name; /* in the blob, after one zero word for each entry */
  uint32_t count;
  inta_entry *const *entries;
} inta_linked_blob;

extern const inta_linked_blob inta_linked_blobs[]; /* up to one with no name */

/* A native image lies in the program's text as it is, and is found by comparing it with the artifact's. */
typedef struct {
  const char *code;
  size_t size;
} inta_image;

extern const inta_image inta_linked_images[]; /* with -DINTA_LINKED; up to one with no code */

#endif
