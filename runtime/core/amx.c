/* Says whether kernels may use AMX's tiles. Linux lends them only to a process that asks, and from then on it needs
   larger signal stacks. So the question is put only when a kernel has a use for them, and a refusal is no error. */
#include "model.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { AMX_BF16_TILE_AND_INT8 = 1 << 22 | 1 << 24 | 1 << 25, TILE_STATE = 3 << 17 };

static bool is_granted(void) {
  unsigned a, b, c, d;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (~d & AMX_BF16_TILE_AND_INT8)) return false;
  __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  if ((a & TILE_STATE) != TILE_STATE) return false;
#ifdef __linux__
  enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  long result = ARCH_PRCTL;
  __asm__ volatile("syscall" : "+a"(result) : "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA) : "rcx", "r11", "memory");
  return result == 0;
#else
  return true;
#endif
}

int may_use_amx(void) {
  enum { UNKNOWN, GRANTED, REFUSED };
  static atomic_int answer;
  int known = atomic_load(&answer);
  if (known == UNKNOWN && atomic_compare_exchange_strong(&answer, &known, is_granted() ? GRANTED : REFUSED))
    known = atomic_load(&answer);
  return known == GRANTED;
}
#endif
