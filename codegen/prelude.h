/* What every generated function may use. */
#ifndef INTARSIA_PRELUDE_H
#define INTARSIA_PRELUDE_H

#include <stddef.h>
#include <stdint.h>

#include "kernel_abi.h"

/* An index is as wide as an address, so that a microcontroller needs no 64-bit arithmetic. */
typedef ptrdiff_t inta_index;
typedef uint16_t inta_half;

#define INTA_INLINE static inline __attribute__((always_inline))
/* Inlining loses some of what `restrict` says, and constants are then loaded again after each store. */
#if defined __aarch64__ || defined __wasm__
#define INTA_KERNEL_BODY static __attribute__((noinline))
#else
#define INTA_KERNEL_BODY INTA_INLINE
#endif
#define INTA_INF __builtin_inff()
#define INTA_NAN __builtin_nanf("")

#include "indices.h"

#endif
