/* What every generated function may use. */
#ifndef INTARSIA_PRELUDE_H
#define INTARSIA_PRELUDE_H

#include <stddef.h>
#include <stdint.h>

#include "kernel_abi.h"

/* As wide as an address: 64 bits on a workstation, and no burden on a microcontroller. */
typedef ptrdiff_t inta_index;
typedef uint16_t inta_half;

#define INTA_INLINE static inline __attribute__((always_inline))
#define INTA_INF __builtin_inff()
#define INTA_NAN __builtin_nanf("")

#include "indices.h"

#endif
