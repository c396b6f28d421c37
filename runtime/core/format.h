/* Declares the artifact's records, which are used in place. It mirrors support/format.py; see docs/format.md. */
#ifndef INTARSIA_FORMAT_H
#define INTARSIA_FORMAT_H

#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "artifacts are little-endian");

#define FMT_MAGIC "\x89INTA\r\n\x1a"
#define FMT_VERSION 2u
#define FMT_ALIGNMENT 64u
#define FMT_SIGNATURE_MARK "Intarsia Ed25519 signature"
#define FMT_NO_BLOB 0xffffffffu
#define FMT_RESIDENT (UINT64_C(1) << 63) /* the bit of a device offset that lets the tensor stay on the device */
#define FMT_KEPT UINT64_MAX              /* the device offset of a state that the device keeps a copy of */
#define FMT_NATIVE_DRIVER "cpu"
#define FMT_DEFAULT_ENTRY "main"
#define FMT_POSITION_STATE "intarsia.position"
#define FMT_MAX_FORMULA_DEPTH 32

enum {
  FMT_STRINGS, FMT_NAMES, FMT_TERMS, FMT_SIZES, FMT_SYMBOLS, FMT_TENSORS, FMT_STATES, FMT_BUFFERS, FMT_STEPS,
  FMT_REGIONS, FMT_BLOBS, FMT_SPACES, FMT_PLANS, FMT_CODE, FMT_WEIGHTS, FMT_REPORT, /* version 1 ends here */
  FMT_ENTRY_POINTS, FMT_METADATA,
  FMT_SECTION_COUNT,
};
enum { FMT_CONSTANT, FMT_SYMBOL, FMT_ADD, FMT_MULTIPLY, FMT_FLOOR_DIVIDE, FMT_MIN, FMT_MAX };
enum { FMT_IN_ARENA, FMT_IN_WEIGHTS, FMT_IN_INPUT, FMT_IN_OUTPUT, FMT_IN_STATE };
enum { FMT_CALL, FMT_SUBMIT, FMT_WAIT, FMT_COPY, FMT_JUMP, FMT_JUMP_UNLESS, FMT_FAIL, FMT_GUARD, FMT_SAVE };

typedef uint32_t fmt_string; /* an offset into FMT_STRINGS */

typedef struct {
  uint32_t first, count;
} fmt_span;

typedef fmt_span fmt_size; /* a span of terms, in postfix order */

typedef struct {
  char magic[8];
  uint32_t version, section_count;
  uint64_t file_size;
  struct {
    uint64_t offset, size;
  } sections[];
} fmt_header;

typedef struct {
  int64_t value;
  uint32_t operation, unused;
} fmt_term;

typedef struct {
  int64_t low, high;
  fmt_string name;
  uint32_t unused;
} fmt_symbol;

typedef struct {
  double scale;
  int32_t zero_point;
  fmt_string name;
  uint32_t type, unused;
  fmt_span shape; /* a span of sizes */
} fmt_tensor;

typedef struct {
  uint64_t offset, device_offset;
  fmt_size size;
  uint32_t place, index;
} fmt_buffer;

typedef struct {
  uint32_t kind;
  uint32_t target; /* a region, a step of the same plan, a string or a state */
  uint32_t input_count;
  fmt_span buffers;
} fmt_step;

typedef struct {
  uint32_t blob, index;
} fmt_entry;

typedef struct {
  double latency_us, energy_uj;
} fmt_cost;

typedef struct {
  fmt_cost cost;
  fmt_string name, backend;
  fmt_entry entry, fallback;
  fmt_span ops; /* a span of names */
} fmt_region;

typedef struct {
  uint64_t offset, size; /* in FMT_CODE */
  fmt_string driver, architecture;
  fmt_span features; /* a span of names */
} fmt_blob;

typedef struct {
  uint64_t size;
  fmt_string driver;
  uint32_t unused;
} fmt_space;

typedef struct {
  uint64_t arena_bytes, scratch_bytes;
  fmt_cost cost;
  fmt_string name;
  uint32_t entry_point;
  fmt_span symbols, inputs, outputs, messages, regions, steps, spaces;
} fmt_plan;

typedef struct {
  uint64_t journal_bytes;
  fmt_string name;
  uint32_t unused;
} fmt_entry_point;

typedef struct {
  fmt_string key, value;
} fmt_metadata;

#endif
