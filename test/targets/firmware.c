/* Runs one model from `--emit c`: its inputs come from one file, and its outputs go to another. "ports.h" lists them.
   On a Cortex-M it boots by itself, uses the emulator's files, and reports how deep the run's stack went. */
#include "ports.h"

#define READ(pointer, size) transfer(0, (void *)(pointer), size);
#define WRITE(pointer, size) transfer(1, (void *)(pointer), size);

#if defined __wasm__
__attribute__((import_name("transfer"))) void transfer(int file, void *data, size_t size);

__attribute__((export_name("run"))) int run(void) {
  INPUTS(READ)
  if (model_run()) return 1;
  OUTPUTS(WRITE)
  return 0;
}

#elif defined __thumb__ && !defined __linux__
enum { OPEN = 1, PRINT = 4, WRITE_FILE = 5, READ_FILE = 6, EXIT = 0x18, EXIT_WELL = 0x20026 };
enum { PAINT = 0x5a5a5a5a, DEPTH = 16384 };
extern uint32_t stack_top[], bss_start[], bss_end[];

static int semihost(int call, const void *block) {
  register int r0 __asm__("r0") = call;
  register const void *r1 __asm__("r1") = block;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

#define transfer(file, data, size) semihost(file ? WRITE_FILE : READ_FILE, (uintptr_t[]){files[file], (uintptr_t)data, size})

static int files[2];

#if defined MODEL_INPUT_0_BAND_ROWS
/* Stands for a camera, which gives each row once, in order, and in whole bands. */
int model_read_input_0(int first_row, int row_count, void *rows) {
  static int next;
  const int left = MODEL_INPUT_0_BYTES / MODEL_INPUT_0_ROW_BYTES - next;
  if (first_row != next || row_count != (left < MODEL_INPUT_0_BAND_ROWS ? left : MODEL_INPUT_0_BAND_ROWS)) return 1;
  next += row_count;
  return transfer(0, rows, row_count * MODEL_INPUT_0_ROW_BYTES);
}
#endif

static __attribute__((noinline)) void run(void) {
  files[0] = semihost(OPEN, (uintptr_t[]){(uintptr_t) "inputs", 1, 6});
  files[1] = semihost(OPEN, (uintptr_t[]){(uintptr_t) "outputs", 5, 7});
  INPUTS(READ)
  volatile uint32_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int i = 1; i <= DEPTH; i++) top[-i] = PAINT;
  const char *failure = model_run();
  if (failure) semihost(PRINT, failure), semihost(EXIT, 0);
  uint32_t used = DEPTH;
  while (top[-(int)used] == PAINT) used--;
  used *= 4;
  OUTPUTS(WRITE)
  WRITE(&used, 4)
}

static void crash(void) { semihost(EXIT, 0); }

void boot(void) {
  *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* turns the floating-point and vector unit on */
  __asm__ volatile("dsb; isb");
  for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
  run();
  semihost(EXIT, (void *)EXIT_WELL);
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, boot, crash, crash};

#else
#include <stdio.h>

#define transfer(file, data, size) \
  if ((file ? fwrite(data, 1, size, files[1]) : fread(data, 1, size, files[0])) != (size_t)(size)) return 2

int main(void) {
  FILE *files[] = {fopen("inputs", "rb"), fopen("outputs", "wb")};
  INPUTS(READ)
  const char *failure = model_run();
  if (failure) return fputs(failure, stderr), 1;
  OUTPUTS(WRITE)
  return fclose(files[1]);
}
#endif
