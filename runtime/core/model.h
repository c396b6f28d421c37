/* Declares a validated artifact, in which every index and span is in range. */
#ifndef INTARSIA_MODEL_H
#define INTARSIA_MODEL_H

#include <stdatomic.h>
#include <stdbool.h>

#include "../include/intarsia_hal.h"
#include "format.h"
#include "platform.h"

#define EACH(i, span) for (uint32_t i = (span).first; i < (span).first + (span).count; i++)

/* The one step that calls or submits a region. */
typedef struct {
  const fmt_plan *plan;
  const fmt_step *step;
} region_site;

struct inta_model {
  atomic_uint references;
  const void *mapping;
  size_t mapping_size;
  inta_model_options options;

  size_t count[FMT_SECTION_COUNT]; /* each section's number of rows, or of bytes */
  const char *strings;
  const fmt_string *names;
  const fmt_term *terms;
  const fmt_size *sizes;
  const fmt_symbol *symbols;
  const fmt_tensor *tensors, *states;
  const fmt_buffer *buffers;
  const fmt_step *steps;
  const fmt_region *regions;
  const fmt_blob *blobs;
  const fmt_space *spaces;
  const fmt_plan *plans;
  const fmt_entry_point *entry_points; /* Version 1 has none: all its plans run one entry. */
  const fmt_metadata *metadata;
  const uint8_t *code, *weights;
  const char *report;

  region_site *sites; /* indexed by region */
  void **programs;    /* the native code that this machine can run, indexed by blob */
};

typedef struct {
  int64_t low, high;
} interval;

static inline uint64_t aligned(uint64_t size) { return (size + FMT_ALIGNMENT - 1) & -(uint64_t)FMT_ALIGNMENT; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline bool within(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}
static inline const char *model_string(const inta_model *model, fmt_string at) { return model->strings + at; }
static inline bool is_native(const inta_model *model, uint32_t blob) {
  return !strcmp(model_string(model, model->blobs[blob].driver), FMT_NATIVE_DRIVER);
}

/* model.c */
const fmt_plan *first_plan(const inta_model *, uint32_t entry); /* Returns NULL if the entry has no plan. */
inta_status out_of_memory(inta_error *);
inta_blob model_blob(const inta_model *, uint32_t blob);
bool model_can_run(const inta_model *, const fmt_plan *, inta_error *why_not);

/* validate.c */
inta_status validate_file(inta_model *, const uint8_t *data, size_t size, const char *name, inta_error *);

/* checksum.c */
uint64_t xxh64(const uint8_t *data, size_t size);

/* sizes.c. A scope bounds each symbol by `low` and `high`, or by the plan's bounds if those are NULL. */
typedef struct {
  const inta_model *model;
  const fmt_plan *plan;
  const int64_t *low, *high;
} scope;

#define TOO_LARGE ((int64_t)1 << 56)

/* Returns a formula's range, within [0, TOO_LARGE]. A malformed formula gets that whole range. */
interval size_range(const scope *, fmt_size);
/* Fills in a tensor's largest shape, and returns its bytes, which are at most TOO_LARGE. */
int64_t largest_shape(const scope *, const fmt_tensor *, int64_t *shape);

/* cpu_features.c */
extern const char cpu_architecture[];
bool cpu_has(const char *feature);
int may_use_amx(void);

/* denylist.c */
uint32_t denying_line(const inta_model *, const char *denylist, uint32_t region, const char *version);

/* drivers.c */
extern const inta_driver inta_cpu_driver;
const inta_driver *find_driver(const inta_driver *const *registered, const char *name);

#endif
