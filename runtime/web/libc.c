/* Implements the few functions of a C library that the core calls. A whole library would double the size of the
 * package. */
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 65536, GRAIN = 16 };
extern char __heap_base[];

/* Each session has a memory of its own, which the garbage collector frees whole, and a run allocates nothing.
   So the heap only grows, and all that it gives is zero. */
void *malloc(size_t size) {
  static uint64_t used;
  const uint64_t start = ((used ? used : (uintptr_t)__heap_base) + GRAIN - 1) & -(uint64_t)GRAIN;
  const size_t pages = (start + size + PAGE - 1) / PAGE, present = __builtin_wasm_memory_size(0);
  if (pages > present && __builtin_wasm_memory_grow(0, pages - present) == SIZE_MAX) return NULL;
  used = start + size;
  return (void *)(uintptr_t)start;
}

void *calloc(size_t count, size_t size) { return (uint64_t)count * size > SIZE_MAX ? NULL : malloc(count * size); }
void free(void *data) { (void)data; }

void *memchr(const void *data, int byte, size_t size) {
  for (const unsigned char *at = data; size--; at++)
    if (*at == (unsigned char)byte) return (void *)at;
  return NULL;
}

int memcmp(const void *a, const void *b, size_t size) {
  for (const unsigned char *x = a, *y = b; size--; x++, y++)
    if (*x != *y) return *x - *y;
  return 0;
}

size_t strlen(const char *text) { return (const char *)memchr(text, 0, SIZE_MAX) - text; }
char *strcpy(char *target, const char *source) { return __builtin_memcpy(target, source, strlen(source) + 1); }
int strcmp(const char *a, const char *b) { return strncmp(a, b, SIZE_MAX); }

int strncmp(const char *a, const char *b, size_t size) {
  while (size && *a && *a == *b) a++, b++, size--;
  return size ? (unsigned char)*a - (unsigned char)*b : 0;
}

static size_t span(const char *text, const char *set, bool inside) {
  size_t length = 0;
  while (text[length] && !!memchr(set, text[length], strlen(set)) == inside) length++;
  return length;
}

size_t strspn(const char *text, const char *set) { return span(text, set, true); }
size_t strcspn(const char *text, const char *set) { return span(text, set, false); }

char *strstr(const char *text, const char *part) {
  for (; strncmp(text, part, strlen(part)); text++)
    if (!*text) return NULL;
  return (char *)text;
}

static const char *decimal(uint64_t value, bool is_signed, char *end) {
  const bool negative = is_signed && (int64_t)value < 0;
  if (negative) value = -value;
  *--end = 0;
  do *--end = '0' + value % 10;
  while (value /= 10);
  if (negative) *--end = '-';
  return end;
}

/* Formats only %s with an optional precision, and %d and %u of any width. */
int vsnprintf(char *target, size_t room, const char *format, va_list arguments) {
  size_t length = 0;
  for (; *format; format++) {
    char digits[24];
    const char *text = format;
    size_t most = 1;
    if (*format == '%' && *++format != '%') {
      most = SIZE_MAX;
      if (*format == '.')
        for (most = 0; *++format == '*' || (*format >= '0' && *format <= '9');)
          most = *format == '*' ? (size_t)va_arg(arguments, int) : 10 * most + *format - '0';
      const size_t width = strspn(format, "lz");
      const char kind = *(format += width);
      if (kind == 's') text = va_arg(arguments, const char *);
      else if (kind != 'd' && kind != 'u') break;
      else if (width == 2) text = decimal(va_arg(arguments, uint64_t), kind == 'd', digits + sizeof digits);
      else if (kind == 'd') text = decimal(va_arg(arguments, int), true, digits + sizeof digits);
      else text = decimal(va_arg(arguments, unsigned), false, digits + sizeof digits);
    }
    for (; most-- && *text; text++, length++)
      if (length + 1 < room) target[length] = *text;
  }
  if (room) target[length < room ? length : room - 1] = 0;
  return length;
}

int snprintf(char *target, size_t room, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(target, room, format, arguments);
  va_end(arguments);
  return length;
}

/* The compiler calls this to test a 64-bit product for overflow. */
unsigned __int128 __multi3(unsigned __int128 a, unsigned __int128 b) {
  unsigned __int128 product = 0;
  for (; b; b >>= 1, a <<= 1)
    if (b & 1) product += a;
  return product;
}
