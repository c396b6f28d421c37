/* Lists the drivers of this build: cpu, and those that -DINTA_DRIVERS='DRIVER(gpu) DRIVER(dsp)' names. */
#include "model.h"

#ifndef INTA_DRIVERS
#define INTA_DRIVERS
#endif

#define DRIVER(name) extern const inta_driver inta_##name##_driver;
INTA_DRIVERS
#undef DRIVER

#define DRIVER(name) &inta_##name##_driver,
static const inta_driver *const BUILT_IN[] = {&inta_cpu_driver, INTA_DRIVERS NULL};

const char *inta_builtin_driver(uint32_t index) {
  return index < sizeof BUILT_IN / sizeof *BUILT_IN - 1 ? BUILT_IN[index]->name : NULL;
}

static const inta_driver *find(const inta_driver *const *drivers, const char *name) {
  while (*drivers && strcmp((*drivers)->name, name)) drivers++;
  return *drivers;
}

const inta_driver *find_driver(const inta_driver *const *registered, const char *name) {
  const inta_driver *driver = registered ? find(registered, name) : NULL;
  return driver ? driver : find(BUILT_IN, name);
}
