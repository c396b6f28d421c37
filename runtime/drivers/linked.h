/* WebAssembly cannot load code. `intarsia runtime --link` links an artifact's in, and lists it here by name. */
#ifndef INTARSIA_LINKED_H
#define INTARSIA_LINKED_H

#include "../../support/kernel_abi.h"

typedef struct {
  const char *name; /* in the blob, after one zero word for each entry */
  uint32_t count;
  inta_entry *const *entries;
} inta_linked_blob;

extern const inta_linked_blob inta_linked_blobs[]; /* up to one with no name */

#endif
