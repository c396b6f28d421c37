/* Runs the launches that test_sanitized.py describes on standard input. Each buffer is allocated by itself, at
   its exact size, so that the address sanitizer sees any access past it. */
#include <stdio.h>
#include <stdlib.h>

static int64_t read_number(void) {
  int64_t number;
  if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
  return number;
}

/* Runs the tasks one at a time and backward, so that none can count on another. */
static void launch(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  for (int32_t task = tasks - 1; task >= 0; task--) kernel(frame, operands, task, task + 1, scratch);
}

int main(void) {
  for (;;) {
    int64_t dims[16], sizes[64];
    void *operands[64];
    inta_frame frame = {.dims = dims, .launch = launch};
    inta_kernel *kernel = KERNELS[read_number()];
    const int32_t tasks = (int32_t)read_number();
    void *scratch = malloc(read_number());
    for (int64_t i = 0, count = read_number(); i < count; i++) dims[i] = read_number();
    const int64_t count = read_number(), from = read_number(), to = read_number();
    for (int64_t i = 0; i < count; i++) {
      operands[i] = malloc(sizes[i] = read_number());
      if (fread(operands[i], 1, sizes[i], stdin) != (size_t)sizes[i]) return 1;
    }
    void *unshared = operands[to];
    operands[to] = operands[from];
    launch(&frame, kernel, operands, tasks, scratch);
    for (int64_t i = 0; i < count; i++) fwrite(operands[i], 1, sizes[i], stdout);
    operands[to] = unshared;
    for (int64_t i = 0; i < count; i++) free(operands[i]);
    free(scratch);
    if (frame.fault) return 2;
  }
}
