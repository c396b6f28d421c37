/* Defines the web's drivers: `cpu`, whose blobs are WebAssembly modules, and a proxy for each one in JavaScript.

   JavaScript cannot block, so nothing here waits. Devices are opened and blobs are loaded before the session is made,
   and a run pauses before each wait until the device's promise has settled. */
#include <stdlib.h>

#include "glue.h"

IMPORT(now) double js_now_ms(void);
IMPORT(hasFeature) bool js_has_feature(const char *name);
/* Asks for a blob to be instantiated, and for the index of its first entry in the function table to be stored. */
IMPORT(link) void js_link(const uint8_t *blob, size_t size, uintptr_t *first_entry);
/* Each says why the device did not open, or the blob did not load, or returns NULL. */
IMPORT(deviceProblem) const char *js_device_problem(const char *driver);
IMPORT(blobProblem) const char *js_blob_problem(const uint8_t *blob);
IMPORT(argument) void js_argument(const void *data, size_t size, size_t offset, uint32_t state, bool resident);
/* Starts a region on the arguments that were given since the last one. `id` names the call until it is awaited. */
IMPORT(submit)
void js_submit(const void *id, const void *blob, uint32_t entry, uint32_t input_count, const int64_t *dims,
               uint32_t dim_count, size_t space_bytes);

const char cpu_architecture[] = "web";
bool cpu_has(const char *feature) { return js_has_feature(feature); }
int64_t os_now_ns(void) { return js_now_ms() * 1e6; }

static inta_status load_module(void *device, const inta_blob *blob, void **program, inta_error *error) {
  if (!(*program = calloc(1, sizeof(uintptr_t)))) return out_of_memory(error);
  js_link(blob->data, blob->size, *program);
  return (void)device, INTA_OK;
}

static void unload_module(void *device, void *program) { (void)device, (void)program; }

static inta_status call_module(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)device, (void)event, (void)error;
  ((inta_entry *)(*(uintptr_t *)call->program + call->entry))(call->frame);
  return INTA_OK;
}

const inta_driver inta_cpu_driver = {INTA_HAL_VERSION, FMT_NATIVE_DRIVER, .load = load_module, .unload = unload_module,
                                     .submit = call_module};

static inta_status probe(void *name, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)settings, (void)device, (void)info;
  const char *problem = js_device_problem(name);
  return problem ? inta_fail(error, INTA_DEVICE_LOST, "%s", problem) : INTA_OK;
}

static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  (void)device;
  const char *problem = js_blob_problem(*program = (void *)blob->data);
  return problem ? inta_fail(error, INTA_DEVICE_FAILED, "%s", problem) : INTA_OK;
}

/* The device keeps its own space, and reads and writes each tensor at its home. */
static inta_status allocate(void *device, inta_buffer *buffer, inta_error *error) {
  return (void)device, (void)buffer, (void)error, INTA_OK;
}

static inta_status submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)device, (void)event, (void)error;
  for (uint32_t i = 0; i < call->input_count + call->output_count; i++)
    js_argument(call->homes[i].data, call->arguments[i].size, call->arguments[i].offset, call->homes[i].state,
                call->homes[i].resident);
  js_submit(call->arguments, call->program, call->entry, call->input_count, call->dims, call->dim_count,
            call->space->size);
  return INTA_OK;
}

inta_driver javascript_driver(const char *name) {
  return (inta_driver){INTA_HAL_VERSION, name, (void *)name, .probe = probe, .load = load, .allocate = allocate,
                       .submit = submit};
}
