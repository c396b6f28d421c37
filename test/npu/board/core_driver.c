/* Stands in for Arm's core driver, an Ethos-U and a write-back cache. It makes the checks that the driver documents.

   It cannot execute commands, so "jobs.h" lists the calls to expect. Each must bring the right commands, weights and
   inputs, in buffers that hold every address of its commands. It then ruins the scratch, and leaves its outputs there.
   The inputs count only if they were cleaned from the cache, and the outputs appear only once it is invalidated. */
#include <ethosu_driver.h>
#include <stdbool.h>
#include <string.h>

enum { WEIGHTS, SCRATCH, FAST_SCRATCH, REGIONS, CACHE_LINE = 32, MAX_BASES = 8, RUINED = 0xa5 };
enum { CONFIGURATION = 1, COMMAND_STREAM = 2, PADDING = 5 };

typedef struct {
  size_t offset, size;
  const char *bytes;
} tensor;

typedef struct {
  uint32_t payload_hash, weights_hash;
  size_t reach[REGIONS];
  const tensor *inputs, *outputs; /* each up to one of no size */
} job;

#include "jobs.h" /* JOBS, the NPU's PRODUCT and MACS, and where FLASH begins */

#if defined FAST_MEMORY_BYTES /* what the application gave to ethosu_init() */
static _Alignas(CACHE_LINE) uint8_t fast_memory[FAST_MEMORY_BYTES];
#endif

static struct ethosu_driver {
  bool is_reserved;
  const job *finished; /* Its outputs are in memory, behind the cache. */
  uint8_t *scratch;
  size_t scratch_size;
  uint32_t cleaned_hash; /* of the first range that was cleaned since it was reserved */
} npu;
unsigned npu_jobs_done;

static int complain(const char *complaint) {
#if defined __thumb__
  register int call __asm__("r0") = 4; /* The emulator prints a string. */
  register const char *text __asm__("r1") = complaint;
  __asm__ volatile("bkpt 0xab" : "+r"(call) : "r"(text) : "memory");
#else
  __builtin_puts(complaint);
#endif
  return -1;
}

#define REQUIRE(condition) \
  if (!(condition)) return complain("core driver: not " #condition "\n")

static uint32_t hash(const uint8_t *bytes, size_t size) {
  uint32_t total = 0;
  for (size_t i = 0; i < size; i++) total += (uint32_t)(i + 1) * bytes[i];
  return total;
}

static void clean(const uint8_t *start, size_t size) {
  if ((uintptr_t)start % CACHE_LINE == 0 && !npu.cleaned_hash) npu.cleaned_hash = hash(start, size) | 1;
}

static void invalidate(const uint8_t *start, size_t size) {
  const bool is_whole_lines = (uintptr_t)start % CACHE_LINE == 0 && size % CACHE_LINE == 0;
  if (!npu.finished || !is_whole_lines || start != npu.scratch || size != npu.scratch_size) return;
  for (const tensor *y = npu.finished->outputs; y->size; y++) memcpy(npu.scratch + y->offset, y->bytes, y->size);
  npu.finished = NULL;
}

#if defined RANGE_HOOKS
void ethosu_flush_dcache(uint32_t *start, size_t size) { clean((uint8_t *)start, size); }
void ethosu_invalidate_dcache(uint32_t *start, size_t size) { invalidate((uint8_t *)start, size); }
#else
void ethosu_flush_dcache(const uint64_t *starts, const size_t *sizes, int count) {
  for (int i = 0; i < count; i++) clean((uint8_t *)(uintptr_t)starts[i], sizes[i]);
}
void ethosu_invalidate_dcache(const uint64_t *starts, const size_t *sizes, int count) {
  for (int i = 0; i < count; i++) invalidate((uint8_t *)(uintptr_t)starts[i], sizes[i]);
}
#endif

struct ethosu_driver *ethosu_reserve_driver(void) {
  if (npu.is_reserved) return complain("core driver: reserving it again would wait for ever\n"), NULL;
  npu = (struct ethosu_driver){.is_reserved = true};
  return &npu;
}

void ethosu_release_driver(struct ethosu_driver *driver) { driver->is_reserved = false; }

static int check_payload(const uint32_t *word, int size) {
  REQUIRE(size % 4 == 0 && !memcmp(word, "COP1", 4));
  const uint32_t *end = word++ + size / 4;
  for (; word < end && (*word & 0xff) != COMMAND_STREAM; word += (*word & 0xff) == CONFIGURATION ? 3 : 1) {
    REQUIRE((*word & 0xff) == CONFIGURATION || (*word & 0xff) == PADDING);
    if ((*word & 0xff) == CONFIGURATION) REQUIRE(word[1] >> 28 == PRODUCT && 1 << (word[1] & 15) == MACS);
  }
  REQUIRE(word < end && word + 1 + ((*word & 0xff00) << 8 | *word >> 16) == end);
  REQUIRE((uintptr_t)(word + 1) % 16 == 0);
  return 0;
}

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_size, uint64_t *bases,
                     const size_t *sizes, int count, void *user) {
  (void)user;
  REQUIRE(driver == &npu && npu.is_reserved && sizes && count >= REGIONS && count <= MAX_BASES);
#if defined FAST_MEMORY_BYTES
  REQUIRE(sizes[FAST_SCRATCH] <= sizeof fast_memory);
  bases[FAST_SCRATCH] = (uintptr_t)fast_memory;
#endif
  if (check_payload(payload, payload_size)) return -1;
  const job *wanted = &JOBS[npu_jobs_done % (sizeof JOBS / sizeof *JOBS)];
  for (int i = 0; i < REGIONS; i++) REQUIRE(bases[i] % 16 == 0 && sizes[i] >= wanted->reach[i]);
#if defined __thumb__
  REQUIRE((uintptr_t)payload >= FLASH && bases[WEIGHTS] >= FLASH);
#endif
  REQUIRE(hash(payload, (size_t)payload_size) == wanted->payload_hash);
  REQUIRE(hash((uint8_t *)(uintptr_t)bases[WEIGHTS], sizes[WEIGHTS]) == wanted->weights_hash);

  npu.scratch = (uint8_t *)(uintptr_t)bases[SCRATCH], npu.scratch_size = sizes[SCRATCH];
  REQUIRE(npu.cleaned_hash == (hash(npu.scratch, npu.scratch_size) | 1));
  for (const tensor *x = wanted->inputs; x->size; x++) REQUIRE(!memcmp(npu.scratch + x->offset, x->bytes, x->size));
  memset((void *)(uintptr_t)bases[FAST_SCRATCH], RUINED, sizes[FAST_SCRATCH]);
  memset(npu.scratch, RUINED, npu.scratch_size);
  npu.finished = wanted, npu_jobs_done++;
  return 0;
}
