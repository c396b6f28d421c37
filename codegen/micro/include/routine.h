/* What the Cortex-M kernels share: the signature of their assembly, and windows that reach into the padding. */
#ifndef INTARSIA_MICRO_ROUTINE_H
#define INTARSIA_MICRO_ROUTINE_H

#if !defined __thumb2__ || !defined __ARM_FEATURE_DSP
#error "These kernels are for a Cortex-M. Compile them with the -mcpu that the model was compiled for."
#endif

#define MICRO_UNUSED __attribute__((unused))
#if defined __clang__
#define MICRO_OPAQUE __attribute__((noinline, unused))
#else
#define MICRO_OPAQUE __attribute__((noipa, unused))
#endif

/* Computes every channel of some pixels. `extra` is a product's scratch, or the offsets of a depthwise layer's taps. */
#define MICRO_ROUTINE(name)                                                                                      \
  MICRO_OPAQUE __attribute__((naked)) static void name(MICRO_UNUSED const void *x, MICRO_UNUSED const void *data, \
                                                       MICRO_UNUSED void *out, MICRO_UNUSED inta_index pixels,    \
                                                       MICRO_UNUSED const void *extra)

/* How a kernel slides along the rows and the columns of an image. */
typedef struct {
  int32_t height, width, kernel_height, kernel_width, row_dilation, column_dilation;
  int32_t pixel, patch_row, row_step; /* Bytes in a pixel, in a patch's row, and between rows of taps. */
  uint32_t fill; /* the padding's value, repeated */
} micro_window;

#if defined __ARM_FEATURE_MVE
INTA_INLINE void micro_copy(void *to, const void *from, inta_index bytes) {
  __asm__ volatile("dlstp.8 lr, %2\n1: vldrb.u8 q0, [%1], #16\nvstrb.8 q0, [%0], #16\nletp lr, 1b"
                   : "+r"(to), "+r"(from) : "r"(bytes) : "lr", "d0", "d1", "memory");
}

INTA_INLINE void micro_fill(void *to, uint32_t word, inta_index bytes) {
  __asm__ volatile("vdup.32 q0, %1\ndlstp.8 lr, %2\n1: vstrb.8 q0, [%0], #16\nletp lr, 1b"
                   : "+r"(to) : "r"(word), "r"(bytes) : "lr", "d0", "d1", "memory");
}

#else
/* A barrier keeps the compiler from turning a loop into a call of the C library, which may copy a byte at a time. */
#define MICRO_BARRIER __asm__ volatile("" ::: "memory")

INTA_INLINE void micro_copy(void *target, const void *source, inta_index bytes) {
  uint8_t *to = target;
  const uint8_t *from = source;
  for (; bytes >= 16; bytes -= 16, to += 16, from += 16) {
    __builtin_memcpy(to, from, 16);
    MICRO_BARRIER;
  }
  if (bytes & 8) __builtin_memcpy(to, from, 8), to += 8, from += 8;
  if (bytes & 4) __builtin_memcpy(to, from, 4), to += 4, from += 4;
  if (bytes & 2) __builtin_memcpy(to, from, 2), to += 2, from += 2;
  if (bytes & 1) *to = *from;
}

/* Writes whole words, which a patch has room for. */
INTA_INLINE void micro_fill(void *target, uint32_t word, inta_index bytes) {
  for (uint32_t *to = target; bytes > 0; bytes -= 4) {
    *to++ = word;
    MICRO_BARRIER;
  }
}
#endif

/* Copies the window whose first tap is at `row` and `column` into a patch. `corner` is that tap's address. */
MICRO_OPAQUE static void micro_gather(uint8_t *patch, uintptr_t corner, const micro_window *window, int row, int column) {
  micro_fill(patch, window->fill, window->kernel_height * window->patch_row);
  int first = 0, stop = window->kernel_width;
  while (first < stop && column + first * window->column_dilation < 0) first++;
  while (first < stop && column + (stop - 1) * window->column_dilation >= window->width) stop--;
  if (first == stop) return;
  const int bytes = window->column_dilation == 1 ? (stop - first) * window->pixel : window->pixel;
  const int end = stop * window->pixel;
  first *= window->pixel;
  for (int left = window->kernel_height; left; left--, row += window->row_dilation) {
    for (int at = first; at < end && (unsigned)row < (unsigned)window->height; at += bytes) {
      micro_copy(patch + at, (const void *)(corner + (uintptr_t)(at * window->column_dilation)), bytes);
    }
    patch += window->patch_row, corner += (uintptr_t)window->row_step;
  }
}

/* Lists each tap's offset from the first. A tap in the padding gets `outside`, the offset of a padding pixel. */
MICRO_OPAQUE static void micro_list_taps(int32_t *offsets, int32_t outside, const micro_window *window, int row, int column) {
  const int step = window->column_dilation, width = window->width, pixel = window->pixel;
  const int span = window->kernel_width * step;
  for (int down = 0, left = window->kernel_height; left; left--, down += window->row_dilation) {
    const unsigned limit = (unsigned)(row + down) < (unsigned)window->height ? (unsigned)width : 0;
    for (int across = 0; across < span; across += step) {
      *offsets++ = (unsigned)(column + across) < limit ? (down * width + across) * pixel : outside;
    }
  }
}

#endif
