/* The library functions that a C compiler may emit calls to. A blob has no C library, so it carries them. */
#ifndef INTARSIA_FREESTANDING_H
#define INTARSIA_FREESTANDING_H

#include <stddef.h>

#define INTA_AS_WRITTEN _Pragma("clang loop vectorize(disable) unroll(disable)")

enum { INTA_CHUNK = 32 };

void *memcpy(void *restrict target, const void *restrict source, size_t size) {
  char *to = target;
  const char *from = source;
  INTA_AS_WRITTEN for (; size >= INTA_CHUNK; size -= INTA_CHUNK, to += INTA_CHUNK, from += INTA_CHUNK) {
    __builtin_memcpy_inline(to, from, INTA_CHUNK);
  }
  INTA_AS_WRITTEN while (size--) *to++ = *from++;
  return target;
}

void *memset(void *target, int byte, size_t size) {
  char *to = target;
  INTA_AS_WRITTEN for (; size >= INTA_CHUNK; size -= INTA_CHUNK, to += INTA_CHUNK) {
    __builtin_memset_inline(to, byte, INTA_CHUNK);
  }
  INTA_AS_WRITTEN while (size--) *to++ = (char)byte;
  return target;
}

#if defined(_WIN64) && defined(__x86_64__)
/* Touches each page of a new frame of `rax` bytes in order, since Windows grows a stack one page at a time. */
__attribute__((naked)) void __chkstk(void) {
  __asm__("   lea 8(%rsp), %r10\n"
          "   mov %r10, %r11\n"
          "   sub %rax, %r11\n"
          "1: sub $4096, %r10\n"
          "   cmp %r11, %r10\n"
          "   jb 2f\n"
          "   testb $0, (%r10)\n"
          "   jmp 1b\n"
          "2: testb $0, (%r11)\n"
          "   ret");
}
#endif

#endif
