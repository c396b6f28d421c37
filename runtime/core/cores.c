/* Chooses how many threads a session uses by default. */
#define _GNU_SOURCE
#include "pool.h"

enum { MOST_DEFAULT_THREADS = 4 };

#if defined __linux__ && !defined INTA_BARE
#include <sched.h>
#include <stdio.h>

#ifndef INTA_CPU_FOLDER
#define INTA_CPU_FOLDER "/sys/devices/system/cpu"
#endif

/* Returns the kernel's rating of a core's speed, or 0 if it gives none. */
static unsigned capacity(int core) {
  char path[sizeof INTA_CPU_FOLDER + 32];
  unsigned rating = 0;
  snprintf(path, sizeof path, INTA_CPU_FOLDER "/cpu%d/cpu_capacity", core);
  FILE *file = fopen(path, "re");
  if (file && fscanf(file, "%u", &rating) != 1) rating = 0;
  if (file) fclose(file);
  return rating;
}

/* Counts the cores that this thread may use and that are at least a quarter faster than the chip's slowest. */
static uint32_t big_cores(void) {
  enum { MOST_CORES = 32 }; /* A chip with more cores is a server's. */
  unsigned ratings[MOST_CORES], least = UINT32_MAX;
  cpu_set_t allowed;
  int cores = 0;
  for (; cores < MOST_CORES && (ratings[cores] = capacity(cores)); cores++)
    if (ratings[cores] < least) least = ratings[cores];
  uint32_t count = 0;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return 0;
  for (int core = 0; core < cores; core++) count += CPU_ISSET(core, &allowed) && ratings[core] >= least + least / 4;
  return count;
}

#elif defined __APPLE__ && !defined INTA_BARE
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

static uint32_t big_cores(void) {
  uint32_t kinds = 0, count = 0;
  sysctlbyname("hw.nperflevels", &kinds, &(size_t){sizeof kinds}, NULL, 0);
  if (kinds > 1) sysctlbyname("hw.perflevel0.physicalcpu", &count, &(size_t){sizeof count}, NULL, 0);
  return count;
}

#else
static uint32_t big_cores(void) { return 0; }
#endif

uint32_t pool_default_threads(void) {
  const uint32_t count = big_cores();
  return count < 1 ? 1 : count < MOST_DEFAULT_THREADS ? count : MOST_DEFAULT_THREADS;
}
