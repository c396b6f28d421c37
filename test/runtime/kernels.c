/* The regions of the hand-built artifacts in kit/artifacts.py. Each works on dims[0] int32 values. */
#include "../../support/kernel_abi.h"

#define ENTRY __attribute__((used)) static void
#define IN(i) ((const int32_t *)frame->arguments[i])
#define OUT(i) ((int32_t *)frame->arguments[i])

/* Passes each value through the scratch, which goes wrong if two threads share one. */
static void scale_tasks(inta_frame *frame, void *const *operands, int32_t first, int32_t last, void *scratch) {
  volatile int32_t *held = scratch;
  for (int32_t i = first; i < last; i++) {
    *held = ((const int32_t *)operands[0])[i];
    ((int32_t *)operands[1])[i] = *held * *(const int32_t *)frame->weights + 1 + (int32_t)((uintptr_t)scratch % 64);
  }
}

ENTRY scale(inta_frame *frame) { frame->launch(frame, scale_tasks, frame->arguments, frame->dims[0], frame->arena); }

ENTRY add(inta_frame *frame) {
  for (int64_t i = 0; i < frame->dims[0]; i++) OUT(2)[i] = IN(0)[i] + IN(1)[i];
}

ENTRY keep_positive(inta_frame *frame) {
  frame->dims[1] = 0;
  for (int64_t i = 0; i < frame->dims[0]; i++)
    if (IN(0)[i] > 0) OUT(1)[frame->dims[1]++] = IN(0)[i];
}

ENTRY refuse_negative(inta_frame *frame) { frame->fault = IN(0)[0] < 0; }

ENTRY is_small(inta_frame *frame) { *(uint8_t *)frame->arguments[1] = IN(0)[0] < 100; }

#ifdef AS_BLOB
__asm__(
    ".section .entries, \"a\"\n"
    "0: .long scale - 0b, add - 0b, keep_positive - 0b, refuse_negative - 0b, is_small - 0b");
#else
static inta_entry *const ENTRIES[] = {scale, add, keep_positive, refuse_negative, is_small};
#endif
