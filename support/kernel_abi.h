/* Defines the ABI between generated native code and the runtime. A change here is a change of format version. */
#ifndef INTARSIA_KERNEL_ABI_H
#define INTARSIA_KERNEL_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct inta_frame inta_frame;

/* Does the tasks [first, last) of one kernel. `scratch` is 64-byte aligned and this thread's own. */
typedef void inta_kernel(inta_frame *frame, void *const *operands, int32_t first, int32_t last, void *scratch);

/* Describes one call of a region. Arguments are aligned only to their element, and are never overrun. */
struct inta_frame {
  void *const *arguments; /* the region's inputs, then its outputs */
  uint8_t *arena;         /* the run's host memory, in which the region's own buffers are planned */
  const uint8_t *weights; /* the artifact's weights, in place */
  int64_t *dims;          /* each symbol's value; a kernel sets those that depend on data */

  /* Gives each thread one contiguous range of the tasks, the first range and `scratch` to the caller,
     and returns when all are done. Does nothing once `fault` is set. A kernel of one task may launch too. */
  void (*launch)(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch);

  int32_t fault; /* 0, or 1 + the index of the artifact's message that says why the run failed */

  /* Keeps a part of the state that a kernel is about to overwrite, to put it back if the run fails.
     Only a kernel of one task may call it. It is NULL where there is no runtime. */
  void (*preserve)(inta_frame *frame, const void *data, size_t size);

#ifdef __x86_64__
  /* Says whether AMX's tiles may be used, which the system may have to be asked for. It is NULL where they may not. */
  int (*may_use_amx)(void);
#endif
};

/* A native blob begins with one int32_t for each entry: its offset from the start of the blob. */
typedef void inta_entry(inta_frame *frame);

#endif
