/* Exports the functions that index.js calls. JavaScript reads no C struct: it gets descriptions through callbacks, and
 * tensors through accessors. A function that returns a status leaves the reason in `failure`. */
#include "glue.h"

#include <stdlib.h>

IMPORT(signature) int js_signature(void *user, const void *message, size_t size, const uint8_t *signature);
IMPORT(metadata) void js_metadata(const char *key, const char *value);
IMPORT(entry) void js_entry(const char *name);
IMPORT(tensor)
void js_tensor(inta_role, const char *name, const char *type, uint32_t rank, const int64_t *least, const int64_t *most,
               double scale, int32_t zero_point);
IMPORT(blob) void js_blob(const char *driver, const void *data, size_t size, const void *weights, size_t weights_size);
IMPORT(record) void js_record(const char *plan, double duration_ns, bool complete);
IMPORT(region) void js_region(const char *name, const char *backend, const char *cause, double start_ns, double ns);

static inta_error failure;
static inta_model *model;
static inta_session *session;

/* These describe the run in progress. */
static inta_tensor *tensors; /* the inputs, then the outputs */
static uint32_t entry, input_count, tensor_count;

EXPORT(message) const char *web_message(void) { return failure.message; }
EXPORT(allocate) void *web_allocate(double size) { return os_allocate(size); }

EXPORT(verify) inta_status web_verify(const void *data, size_t size) {
  return inta_verify(data, size, js_signature, NULL, &failure);
}

static void describe_tensors(uint32_t of_entry, inta_role role) {
  for (uint32_t i = 0; i < inta_model_entry_tensor_count(model, of_entry, role); i++) {
    inta_tensor_info t;
    inta_model_entry_tensor(model, of_entry, role, i, &t);
    js_tensor(role, t.name, inta_type_name(t.type), t.rank, t.least, t.most, t.scale, t.zero_point);
  }
}

EXPORT(open) inta_status web_open(const void *data, size_t size) {
  if (inta_model_from_memory(data, size, NULL, &model, &failure)) return failure.status;
  const char *name;
  for (uint32_t i = 0; (name = inta_model_metadata_key(model, i)); i++)
    js_metadata(name, inta_model_metadata(model, name));
  for (uint32_t i = 0; (name = inta_model_entry_name(model, i)); i++) {
    js_entry(name);
    describe_tensors(i, INTA_INPUT);
    describe_tensors(i, INTA_OUTPUT);
  }
  for (uint32_t i = 0; i < model->count[FMT_BLOBS]; i++) {
    const inta_blob blob = model_blob(model, i);
    if (!is_native(model, i))
      js_blob(model_string(model, model->blobs[i].driver), blob.data, blob.size, blob.weights, blob.weights_size);
  }
  return INTA_OK;
}

EXPORT(createSession) inta_status web_create_session(bool fallback, const char *plan, uint32_t most_tensors) {
  const size_t most_drivers = model->count[FMT_BLOBS];
  inta_driver *drivers = calloc(most_drivers, sizeof *drivers);
  const inta_driver **list = calloc(most_drivers + 1, sizeof *list);
  if (!drivers || !list || !(tensors = calloc(most_tensors, sizeof *tensors))) return out_of_memory(&failure);
  const char *name;
  for (uint32_t i = 0; (name = inta_model_driver(model, i)); i++) {
    drivers[i] = strcmp(name, FMT_NATIVE_DRIVER) ? javascript_driver(name) : inta_cpu_driver;
    list[i] = &drivers[i];
  }
  const inta_session_options options = {.no_fallback = !fallback, .plan = plan, .drivers = list};
  return inta_session_create(model, &options, &session, &failure);
}

EXPORT(reset) void web_reset(void) { inta_session_reset(session); }
EXPORT(position) double web_position(void) { return inta_session_position(session); }
EXPORT(rewind) inta_status web_rewind(double position) { return inta_session_rewind(session, position, &failure); }

/* Returns where the input's shape is to be written. */
EXPORT(setInput) int64_t *web_set_input(uint32_t index, inta_type type, uint32_t rank, size_t size) {
  tensors[index] = (inta_tensor){.capacity = size, .type = type, .rank = rank};
  return tensors[index].shape;
}

EXPORT(tensorData) void *web_tensor_data(uint32_t index) { return tensors[index].data; }
EXPORT(tensorShape) int64_t *web_tensor_shape(uint32_t index) { return tensors[index].shape; }

/* Gives every tensor its memory, in one block that is replaced when a run outgrows it. */
EXPORT(prepare) inta_status web_prepare(uint32_t chosen) {
  static char *block;
  static uint64_t capacity;
  input_count = inta_model_entry_tensor_count(model, entry = chosen, INTA_INPUT);
  tensor_count = input_count + inta_model_entry_tensor_count(model, entry, INTA_OUTPUT);
  if (inta_infer_entry_outputs(session, entry, tensors, tensors + input_count, &failure)) return failure.status;
  uint64_t needed = 0;
  for (uint32_t i = 0; i < tensor_count; i++) needed += aligned(tensors[i].capacity);
  if (needed > capacity) {
    const uint64_t size = larger(needed, 2 * capacity);
    char *bigger = os_allocate(size);
    if (!bigger) return out_of_memory(&failure);
    block = bigger, capacity = size;
  }
  char *next = block;
  for (uint32_t i = 0; i < tensor_count; next += aligned(tensors[i++].capacity)) tensors[i].data = next;
  return INTA_OK;
}

EXPORT(begin) inta_status web_begin(void) { return run_begin(session, entry, tensors, tensors + input_count, &failure); }
EXPORT(advance) inta_status web_advance(void) { return run_steps(session, true, &failure); }
EXPORT(isPaused) bool web_is_paused(void) { return next_step(session); }

static job *awaited_job(void) {
  const uint32_t region = next_step(session)->target;
  const offload *offloaded = session->offloads[region];
  return offloaded && offloaded->lane ? lane_job(offloaded->lane, region) : NULL;
}

/* Returns the id of the call that a paused run waits for, or NULL if its region never reached the device. */
EXPORT(awaited) const void *web_awaited(void) { return awaited_job() ? awaited_job()->arguments : NULL; }

EXPORT(settle) void web_settle(const char *problem, bool is_the_models) {
  job *finished = awaited_job();
  finished->end_ns = os_now_ns();
  if (problem) inta_fail(&finished->result, is_the_models ? INTA_MODEL_FAILED : INTA_DEVICE_FAILED, "%s", problem);
}

EXPORT(end) inta_status web_end(inta_status status) {
  return run_end(session, status, tensors + input_count, &failure);
}

EXPORT(lastRun) void web_last_run(void) {
  const inta_record *record = inta_session_last_run(session);
  if (!record->plan) return;
  js_record(record->plan, record->duration_ns, !record->spans_dropped);
  for (const inta_span *span = record->spans; span < record->spans + record->span_count; span++)
    js_region(span->region, span->backend, span->cause, span->start_ns, span->duration_ns);
}
