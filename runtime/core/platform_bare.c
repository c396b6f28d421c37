/* Implements the platform for WebAssembly and firmware, which have a heap but no files, threads or executable memory.
 */
#ifdef INTA_BARE
#include <stdlib.h>

#include "platform.h"

static const char NO_FILES[] = "this build has no files (use inta_model_from_memory)";

const char *os_map_file(const char *path, const void **data, size_t *size) {
  (void)path, (void)data, (void)size;
  return NO_FILES;
}

const char *os_map_range(int descriptor, int64_t offset, size_t size, const void **data) {
  (void)descriptor, (void)offset, (void)size, (void)data;
  return NO_FILES;
}

#ifdef __thumb__ /* A Cortex-M runs code in place. */
void *os_map_code(const void *code, size_t size) { return (void)size, (void *)code; }
#else
void *os_map_code(const void *code, size_t size) {
  (void)code;
  (void)size;
  return NULL;
}
#endif
void os_unmap(const void *data, size_t size) { (void)data, (void)size; }

void *os_allocate(uint64_t size) {
  void *start = size > SIZE_MAX / 2 ? NULL : calloc(1, size + 64);
  if (!start) return NULL;
  void **data = (void **)(((uintptr_t)start + 64) & -(uintptr_t)64);
  data[-1] = start;
  return data;
}

void os_free(void *data) {
  if (data) free(((void **)data)[-1]);
}

/* Define your own to get timings, and retries of failed devices. */
__attribute__((weak)) int64_t os_now_ns(void) { return 0; }
uint64_t os_cpu_capabilities(int word) {
  (void)word;
  return 0;
}
uint32_t os_fork_count(void) { return 0; }

int os_thread_start(os_thread **thread, void (*main)(void *), void *argument) {
  (void)main, (void)argument;
  *thread = NULL;
  return 0;
}

void os_thread_join(os_thread *thread) { (void)thread; }
void os_thread_detach(os_thread *thread) { (void)thread; }
void os_lock(os_thread *thread) { (void)thread; }
void os_unlock(os_thread *thread) { (void)thread; }
int os_wait(os_thread *thread, int64_t until_ns) {
  (void)thread;
  (void)until_ns;
  return 0;
}
void os_notify(os_thread *thread) { (void)thread; }
void os_yield(void) {}
#endif
