/* Declares the code that `intarsia runtime --link` builds in, for systems that cannot load code as they run. */
#ifndef INTARSIA_LINKED_H
#define INTARSIA_LINKED_H

#include <stddef.h>

#include "../../support/kernel_abi.h"

/* On WASI a blob is an object file, which is found by its name. */
typedef struct {
  const char *name; /* The blob holds this name, after one zero word for each entry. */
  uint32_t count;
  inta_entry *const *entries;
} inta_linked_blob;

extern const inta_linked_blob inta_linked_blobs[]; /* The list ends with a blob that has no name. */

/* A native image lies in the program's text as it is, and is found by comparing it with the artifact's. */
typedef struct {
  const char *code;
  size_t size;
} inta_image;

extern const inta_image inta_linked_images[]; /* This exists with -DINTA_LINKED, and ends with an empty image. */

#endif
