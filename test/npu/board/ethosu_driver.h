/* The part of the API of Arm's Ethos-U core driver that Intarsia uses. -DRANGE_HOOKS gives older drivers' cache hooks. */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

struct ethosu_driver;
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_size, uint64_t *bases,
                     const size_t *sizes, int count, void *user);

#if defined RANGE_HOOKS
void ethosu_flush_dcache(uint32_t *start, size_t size);
void ethosu_invalidate_dcache(uint32_t *start, size_t size);
#else
void ethosu_flush_dcache(const uint64_t *starts, const size_t *sizes, int count);
void ethosu_invalidate_dcache(const uint64_t *starts, const size_t *sizes, int count);
#endif

#endif
