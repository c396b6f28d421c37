/* Runs one command stream through Arm's Ethos-U core driver. Firmware and the runtime's npu driver share this. */
#ifndef INTARSIA_ETHOS_U_H
#define INTARSIA_ETHOS_U_H

#include <stddef.h>
#include <stdint.h>

/* The core driver wants 16 bytes. Cache maintenance works on whole lines, which have 32. */
#define INTA_NPU_ALIGNMENT 32

/* The base addresses come in this order. The core driver puts any fast memory from ethosu_init() in the last. */
enum { INTA_NPU_WEIGHTS, INTA_NPU_SCRATCH, INTA_NPU_FAST_SCRATCH, INTA_NPU_REGIONS };

#if __has_include(<ethosu_driver.h>)
#include <ethosu_driver.h>

/* Older drivers give a cache hook one range, and newer ones arrays of ranges. */
typedef void inta_npu_range_hook(uint32_t *start, size_t size);
typedef void inta_npu_array_hook(const uint64_t *starts, const size_t *sizes, int count);

static inline void inta_npu_on_range(inta_npu_range_hook *hook, const void *start, size_t size) {
  hook((uint32_t *)(uintptr_t)start, size);
}

static inline void inta_npu_on_array(inta_npu_array_hook *hook, const void *start, size_t size) {
  const uint64_t address = (uintptr_t)start;
  hook(&address, &size, 1);
}

#define INTA_NPU_CACHE(hook, start, size) \
  _Generic(&hook, inta_npu_range_hook *: inta_npu_on_range, default: inta_npu_on_array)(hook, start, size)

#else
/* Only the header tells the two kinds of cache hook apart, so without it they are left to the core driver to call. */
#define INTA_NPU_CACHE(hook, start, size) ((void)(start), (void)(size))

struct ethosu_driver;
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_size, uint64_t *bases,
                     const size_t *sizes, int count, void *user);
#endif

/* Returns 0 once the results are in the scratch. The bases are aligned, and the writable regions are whole lines. */
static inline int inta_npu_invoke(const void *payload, size_t payload_size, const void *const bases[INTA_NPU_REGIONS],
                                  const size_t sizes[INTA_NPU_REGIONS]) {
  uint64_t addresses[INTA_NPU_REGIONS]; /* The core driver writes to these. */
  for (int i = 0; i < INTA_NPU_REGIONS; i++) addresses[i] = (uintptr_t)bases[i];
  struct ethosu_driver *npu = ethosu_reserve_driver();
#if !defined ETHOSU_MULTI_VARIANT /* That build reserves nothing here, and picks an NPU by the payload. */
  if (!npu) return -1;
#endif
  /* The whole scratch is cleaned, since a dirty line that is evicted later would overwrite the NPU's work. */
  for (int i = INTA_NPU_SCRATCH; i < INTA_NPU_REGIONS; i++)
    if (sizes[i]) INTA_NPU_CACHE(ethosu_flush_dcache, bases[i], sizes[i]);
  const int status = ethosu_invoke_v3(npu, payload, (int)payload_size, addresses, sizes, INTA_NPU_REGIONS, NULL);
  INTA_NPU_CACHE(ethosu_invalidate_dcache, bases[INTA_NPU_SCRATCH], sizes[INTA_NPU_SCRATCH]);
  ethosu_release_driver(npu);
  return status;
}

/* Copies a tensor to or from the scratch, unless the planner has already put it there. */
static inline void inta_npu_copy(void *target, const void *source, size_t size) {
  if (target != source) __builtin_memcpy(target, source, size);
}

#endif
