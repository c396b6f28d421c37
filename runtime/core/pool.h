/* Declares the pool of threads that share a kernel's tasks with the running thread. */
#ifndef INTARSIA_POOL_H
#define INTARSIA_POOL_H

#include "../../support/kernel_abi.h"
#include "model.h"

typedef struct pool pool;

/* Returns the number of big cores, up to four, on a chip that also has little ones. Elsewhere it returns 1. */
uint32_t pool_default_threads(void);

pool *pool_create(uint32_t workers, uint64_t scratch_bytes); /* Returns NULL if out of memory. */
void pool_destroy(pool *);
void pool_set_busy(pool *, bool busy); /* While a run is busy, workers spin for longer between kernels. */
void pool_launch(pool *, inta_frame *, inta_kernel *, void *const *operands, int32_t tasks, void *scratch);

#endif
