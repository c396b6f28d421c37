/* The main program of a Hexagon blob. It maps its memory, then runs the INTA_ENTRIES that runtime/drivers/dsp.c asks
 * for. docs/dsp.md gives the protocol. There is no C library, so Linux is called directly. */
#include "freestanding.h"

enum { CHANNEL_FILE = 0, SPACE_FILE = 3, WEIGHTS_FILE = 4, MARGIN = 256 };
enum { CALL_READ = 63, CALL_WRITE = 64, CALL_EXIT = 94, CALL_MAP = 222 };
enum { READABLE = 1, WRITABLE = 2, SHARED = 1 };

static intptr_t call_linux(int number, intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e) {
  register intptr_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register intptr_t r4 __asm__("r4") = e, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

static void leave(int status) { call_linux(CALL_EXIT, status, 0, 0, 0, 0); }

/* The end of the channel means that the application has gone. */
static void receive(void *to, intptr_t size) {
  for (intptr_t done = 0, count; done < size; done += count)
    if ((count = call_linux(CALL_READ, CHANNEL_FILE, (intptr_t)to + done, size - done, 0, 0)) <= 0) leave(0);
}

static void answer(int32_t fault) { call_linux(CALL_WRITE, CHANNEL_FILE, (intptr_t)&fault, sizeof fault, 0, 0); }

static uint8_t *map(int file, uint32_t size, int access) {
  const uintptr_t address = call_linux(CALL_MAP, 0, size, access, SHARED, file);
  if (address > (uintptr_t)-4096) leave(1);
  return (uint8_t *)address + MARGIN;
}

static void launch(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  if (!frame->fault) kernel(frame, operands, 0, tasks, scratch);
}

static void serve(inta_frame frame) {
  static inta_entry *const entries[] = {INTA_ENTRIES};
  struct {
    uint32_t entry, count;
  } request;
  receive(&request, sizeof request);
  void *arguments[request.count + 1];
  receive(arguments, request.count * sizeof *arguments);
  for (uint32_t i = 0; i < request.count; i++) arguments[i] = frame.arena + (uintptr_t)arguments[i];
  frame.arguments = arguments;
  entries[request.entry](&frame);
  answer(frame.fault);
}

void _start(void) {
  uint32_t sizes[2];
  receive(sizes, sizeof sizes);
  const inta_frame frame = {
      .arena = map(SPACE_FILE, sizes[0], READABLE | WRITABLE),
      .weights = map(WEIGHTS_FILE, sizes[1], READABLE),
      .launch = launch,
  };
  answer(0);
  for (;;) serve(frame);
}

/* Hexagon has no instruction that divides, so the compiler calls these. compiler-rt would take ten seconds to build. */
#define DEFINE_DIVISION(mode, natural, whole)                                                       \
  natural __hexagon_udiv##mode(natural x, natural y) {                                              \
    natural quotient = 0;                                                                           \
    for (int shift = __builtin_clzll(y | 1) - __builtin_clzll(x | 1); shift >= 0; shift--)          \
      if (x >= y << shift) x -= y << shift, quotient |= (natural)1 << shift;                        \
    return quotient;                                                                                \
  }                                                                                                 \
  natural __hexagon_div##mode(whole x, whole y) {                                                   \
    const natural a = x, b = y, quotient = __hexagon_udiv##mode(x < 0 ? -a : a, y < 0 ? -b : b);    \
    return (x < 0) != (y < 0) ? -quotient : quotient;                                               \
  }                                                                                                 \
  natural __hexagon_umod##mode(natural x, natural y) { return x - y * __hexagon_udiv##mode(x, y); } \
  natural __hexagon_mod##mode(natural x, natural y) { return x - y * __hexagon_div##mode(x, y); }
DEFINE_DIVISION(si3, uint32_t, int32_t)
DEFINE_DIVISION(di3, uint64_t, int64_t)

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t size) {
  memcpy(to, from, size);
}
