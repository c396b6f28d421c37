/* The threads that share a kernel's tasks with the running thread. */
#ifndef INTARSIA_POOL_H
#define INTARSIA_POOL_H

#include "../../support/kernel_abi.h"
#include "model.h"

typedef struct pool pool;

/* One thread for each big core, up to four, on a chip that also has little ones. Elsewhere it is 1. */
uint32_t pool_default_threads(void);

pool *pool_create(uint32_t workers, uint64_t scratch_bytes); /* NULL if out of memory */
void pool_destroy(pool *);
void pool_set_busy(pool *, bool busy); /* between the kernels of a run, workers spin for longer */
void pool_launch(pool *, inta_frame *, inta_kernel *, void *const *operands, int32_t tasks, void *scratch);

#endif
