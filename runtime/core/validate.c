/* Validates a file before any index or offset in it is followed. */
#include <stdlib.h>

#include "model.h"

static const uint8_t ROW_SIZES[FMT_SECTION_COUNT] = {
    [FMT_STRINGS] = 1,
    [FMT_NAMES] = sizeof(fmt_string),
    [FMT_TERMS] = sizeof(fmt_term),
    [FMT_SIZES] = sizeof(fmt_size),
    [FMT_SYMBOLS] = sizeof(fmt_symbol),
    [FMT_TENSORS] = sizeof(fmt_tensor),
    [FMT_STATES] = sizeof(fmt_tensor),
    [FMT_BUFFERS] = sizeof(fmt_buffer),
    [FMT_STEPS] = sizeof(fmt_step),
    [FMT_REGIONS] = sizeof(fmt_region),
    [FMT_BLOBS] = sizeof(fmt_blob),
    [FMT_SPACES] = sizeof(fmt_space),
    [FMT_PLANS] = sizeof(fmt_plan),
    [FMT_CODE] = 1,
    [FMT_WEIGHTS] = 1,
    [FMT_REPORT] = 1,
    [FMT_ENTRY_POINTS] = sizeof(fmt_entry_point),
    [FMT_METADATA] = sizeof(fmt_metadata),
};

#define REQUIRE(condition) \
  if (!(condition)) return false
#define ROWS(i, section) for (uint32_t i = 0; i < m->count[section]; i++)

static bool has(const inta_model *m, int section, fmt_span span) {
  return within(span.first, span.count, m->count[section]);
}
static bool has_string(const inta_model *m, fmt_string at) { return at < m->count[FMT_STRINGS]; }
static bool contains(fmt_span span, uint32_t row) { return row - span.first < span.count; }

static bool find_sections(inta_model *m, const uint8_t *data, size_t size) {
  const fmt_header *header = (const void *)data;
  const void *at[FMT_SECTION_COUNT] = {0}; /* A section that an older file lacks is empty. */
  REQUIRE(header->section_count > FMT_REPORT);
  REQUIRE(within(sizeof *header, (uint64_t)header->section_count * sizeof *header->sections, size));
  for (uint32_t i = 0; i < FMT_SECTION_COUNT && i < header->section_count; i++) {
    uint64_t offset = header->sections[i].offset, bytes = header->sections[i].size;
    REQUIRE(within(offset, bytes, size) && offset % FMT_ALIGNMENT == 0);
    at[i] = data + offset;
    m->count[i] = (size_t)bytes / ROW_SIZES[i];
    REQUIRE(ROW_SIZES[i] == 1 || m->count[i] <= INT32_MAX);
  }
  m->strings = at[FMT_STRINGS];
  m->names = at[FMT_NAMES];
  m->terms = at[FMT_TERMS];
  m->sizes = at[FMT_SIZES];
  m->symbols = at[FMT_SYMBOLS];
  m->tensors = at[FMT_TENSORS];
  m->states = at[FMT_STATES];
  m->buffers = at[FMT_BUFFERS];
  m->steps = at[FMT_STEPS];
  m->regions = at[FMT_REGIONS];
  m->blobs = at[FMT_BLOBS];
  m->spaces = at[FMT_SPACES];
  m->plans = at[FMT_PLANS];
  m->entry_points = at[FMT_ENTRY_POINTS];
  m->metadata = at[FMT_METADATA];
  m->code = at[FMT_CODE];
  m->report = at[FMT_REPORT];
  m->weights = at[FMT_WEIGHTS];
  return m->count[FMT_PLANS] && m->count[FMT_STRINGS] && !m->strings[m->count[FMT_STRINGS] - 1];
}

static bool valid_size(const scope *in, fmt_size size) {
  return has(in->model, FMT_TERMS, size) && size_range(in, size).low < TOO_LARGE;
}

static bool valid_tensor(const scope *in, const fmt_tensor *tensor) {
  const inta_model *m = in->model;
  REQUIRE(has_string(m, tensor->name) && tensor->type <= INTA_FLOAT64);
  REQUIRE(tensor->shape.count <= INTA_MAX_RANK && has(m, FMT_SIZES, tensor->shape));
  EACH(i, tensor->shape) REQUIRE(valid_size(in, m->sizes[i]));
  return true;
}

static bool valid_signature(const scope *in, fmt_span tensors, fmt_span first_plans) {
  const inta_model *m = in->model;
  REQUIRE(has(m, FMT_TENSORS, tensors) && tensors.count == first_plans.count);
  for (uint32_t i = 0; i < tensors.count; i++) {
    const fmt_tensor *tensor = &m->tensors[tensors.first + i], *model = &m->tensors[first_plans.first + i];
    REQUIRE(valid_tensor(in, tensor) && tensor->name == model->name && tensor->type == model->type);
  }
  return true;
}

static bool valid_entry(const inta_model *m, fmt_entry entry, bool native) {
  REQUIRE(entry.blob < m->count[FMT_BLOBS] && is_native(m, entry.blob) == native);
  inta_blob blob = model_blob(m, entry.blob);
  if (!native || !blob.size) return true; /* An empty image stands for code that is linked in. */
  return entry.index < blob.size / 4 && ((const uint32_t *)blob.data)[entry.index] < blob.size;
}

static bool valid_region(inta_model *m, const fmt_plan *plan, const fmt_step *step) {
  REQUIRE(contains(plan->regions, step->target) && !m->sites[step->target].plan);
  m->sites[step->target] = (region_site){plan, step};
  const fmt_region *region = &m->regions[step->target];
  return has_string(m, region->name) && has_string(m, region->backend) && has(m, FMT_NAMES, region->ops) &&
         valid_entry(m, region->entry, step->kind == FMT_CALL) &&
         (region->fallback.blob == FMT_NO_BLOB || valid_entry(m, region->fallback, true));
}

/* A buffer's extent depends on the run, which checks it. */
static bool valid_buffer(const scope *in, const fmt_buffer *buffer, bool written) {
  const size_t counts[] = {1, 1, in->plan->inputs.count, in->plan->outputs.count, in->model->count[FMT_STATES]};
  REQUIRE(buffer->place <= FMT_IN_STATE && buffer->index < counts[buffer->place]);
  REQUIRE(!written || (buffer->place != FMT_IN_WEIGHTS && buffer->place != FMT_IN_INPUT));
  REQUIRE(buffer->device_offset != FMT_KEPT || buffer->place == FMT_IN_STATE);
  return valid_size(in, buffer->size);
}

static bool valid_step(inta_model *m, const scope *in, const fmt_step *step) {
  REQUIRE(has(m, FMT_BUFFERS, step->buffers) && step->input_count <= step->buffers.count);
  /* A native region's result may be a view of one of its operands, which it then does not write. */
  uint32_t first_written = step->kind == FMT_CALL ? step->buffers.count : step->input_count;
  EACH(i, step->buffers) REQUIRE(valid_buffer(in, &m->buffers[i], i - step->buffers.first >= first_written));
  switch (step->kind) {
    case FMT_CALL:
    case FMT_SUBMIT: return valid_region(m, in->plan, step);
    case FMT_WAIT: return contains(in->plan->regions, step->target);
    case FMT_COPY: return step->buffers.count == 2 && step->input_count == 1;
    case FMT_JUMP_UNLESS: return step->buffers.count == 1 && step->target <= in->plan->steps.count;
    case FMT_JUMP: return step->target <= in->plan->steps.count;
    case FMT_GUARD: return step->buffers.count == 1 && has_string(m, step->target);
    case FMT_SAVE: return step->target < m->count[FMT_STATES];
    case FMT_FAIL: return has_string(m, step->target);
    default: return false;
  }
}

static bool valid_plan(inta_model *m, const fmt_plan *plan) {
  const scope in = {m, plan, NULL, NULL};
  REQUIRE(has_string(m, plan->name) && has(m, FMT_SYMBOLS, plan->symbols) && has(m, FMT_NAMES, plan->messages));
  REQUIRE(has(m, FMT_REGIONS, plan->regions) && has(m, FMT_STEPS, plan->steps) && has(m, FMT_SPACES, plan->spaces));
  REQUIRE(plan->arena_bytes < TOO_LARGE && plan->scratch_bytes < TOO_LARGE);
  REQUIRE(plan->entry_point < inta_model_entry_count(m));
  const fmt_plan *first = first_plan(m, plan->entry_point);
  REQUIRE(valid_signature(&in, plan->inputs, first->inputs) && valid_signature(&in, plan->outputs, first->outputs));
  EACH(i, plan->steps) REQUIRE(valid_step(m, &in, &m->steps[i]));
  EACH(i, plan->regions) REQUIRE(m->sites[i].plan == plan);
  return true;
}

static bool valid_tables(inta_model *m) {
  const scope no_symbols = {m, NULL, NULL, NULL};
  ROWS(i, FMT_NAMES) REQUIRE(has_string(m, m->names[i]));
  ROWS(i, FMT_METADATA) REQUIRE(has_string(m, m->metadata[i].key) && has_string(m, m->metadata[i].value));
  ROWS(i, FMT_SPACES) REQUIRE(has_string(m, m->spaces[i].driver) && m->spaces[i].size < TOO_LARGE);
  ROWS(i, FMT_STATES) REQUIRE(valid_tensor(&no_symbols, &m->states[i]));
  ROWS(i, FMT_SYMBOLS) REQUIRE(has_string(m, m->symbols[i].name) && m->symbols[i].low <= m->symbols[i].high);
  ROWS(i, FMT_BLOBS) {
    const fmt_blob *blob = &m->blobs[i];
    REQUIRE(has_string(m, blob->driver) && has_string(m, blob->architecture) && has(m, FMT_NAMES, blob->features));
    REQUIRE(within(blob->offset, blob->size, m->count[FMT_CODE]) && blob->offset % FMT_ALIGNMENT == 0);
  }
  ROWS(i, FMT_PLANS) REQUIRE(valid_plan(m, &m->plans[i]));
  ROWS(i, FMT_ENTRY_POINTS) {
    const fmt_entry_point *entry = &m->entry_points[i];
    REQUIRE(has_string(m, entry->name) && entry->journal_bytes < TOO_LARGE && first_plan(m, i));
  }
  ROWS(i, FMT_REGIONS) REQUIRE(m->sites[i].plan);
  return true;
}

static inta_status refuse(inta_error *error, const char *name, const char *fault) {
  return inta_fail(error, INTA_BAD_FILE, "%s is %s. Copy it again, or compile the model again.", name, fault);
}

inta_status validate_file(inta_model *m, const uint8_t *data, size_t size, const char *name, inta_error *error) {
  const fmt_header *header = (const void *)data;
  if (!size) return refuse(error, name, "empty");
  if (memcmp(data, FMT_MAGIC, size < 8 ? size : 8))
    return inta_fail(error, INTA_BAD_FILE, "%s is not an Intarsia artifact. Make one with `intarsia compile`.", name);
  if (size < sizeof *header) return refuse(error, name, "truncated");
  if (header->version > FMT_VERSION)
    return inta_fail(error, INTA_UNSUPPORTED,
                     "%s has format version %u, newer than this runtime's %u. Upgrade the runtime.", name,
                     (unsigned)header->version, FMT_VERSION);
  if (size < header->file_size) return refuse(error, name, "truncated");
  size_t contents = size - sizeof(uint64_t);
  if (size > header->file_size || contents % FMT_ALIGNMENT ||
      xxh64(data, contents) != *(const uint64_t *)(data + contents))
    return refuse(error, name, "corrupted: its checksum does not match");

  if (!find_sections(m, data, contents)) return refuse(error, name, "corrupted: a section is out of place");
  m->sites = calloc(m->count[FMT_REGIONS] + 1, sizeof *m->sites);
  if (!m->sites) return out_of_memory(error);
  return valid_tables(m) ? INTA_OK : refuse(error, name, "corrupted: its tables do not fit together");
}
