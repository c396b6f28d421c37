/* Runs a blob's Hexagon program in qemu, with its tensors in shared memory. docs/dsp.md gives the protocol. */
#include "dsp.h"

#include <stdlib.h>
#include <unistd.h>

enum { BLOB_VERSION = 1, START_TIMEOUT_US = 30 * 1000 * 1000 };

typedef struct {
  uint64_t offset;
  uint32_t device_offset, size;
} span;

typedef struct {
  uint32_t spans, entries, weights_size, version;
  char magic[4];
} blob_footer;

typedef struct {
  uint32_t entries;
  int executable;
  dsp_memory weights;
} dsp_program;

typedef struct {
  const char *emulator;
  dsp_memory space;
  dsp_process process;
  const dsp_program *running;
} dsp_device;

static inta_status no_memory(inta_error *error) { return inta_fail(error, INTA_DEVICE_FAILED, "memory ran out"); }

static inta_status malformed(inta_error *error) {
  return inta_fail(error, INTA_DEVICE_FAILED, "its blob is malformed");
}

/* The first line of `--version` is "qemu-hexagon version 7.2.22 (...)". */
static inta_status identify(const char *emulator, inta_device_info *info, inta_error *error) {
  dsp_process process;
  char line[128] = "";
  if (dsp_start(&process, emulator, "--version", NULL, 0, error)) return error->status;
  for (size_t i = 0; i + 1 < sizeof line && (!i || line[i - 1] != '\n'); i++)
    if (dsp_receive(&process, &line[i], 1, START_TIMEOUT_US, error)) return error->status;
  dsp_stop(&process);
  if (sscanf(line, "qemu-hexagon version %100s", info->version) != 1)
    return inta_fail(error, INTA_DEVICE_LOST, "%s is not qemu-hexagon", emulator);
  snprintf(info->name, sizeof info->name, "Hexagon v66 with HVX, emulated by qemu-hexagon");
  return INTA_OK;
}

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)context;
  const char *chosen = inta_setting(settings, "dsp.emulator"), *emulator = chosen ? chosen : "qemu-hexagon";
  if (identify(emulator, info, error)) return error->status;
  dsp_device *dsp = *device = calloc(1, sizeof *dsp);
  if (!dsp) return no_memory(error);
  dsp->emulator = emulator;
  return INTA_OK;
}

static inta_status allocate(void *device, inta_buffer *buffer, inta_error *error) {
  dsp_device *dsp = device;
  if (dsp_memory_create(&dsp->space, buffer->size, error)) return error->status;
  buffer->host = dsp->space.data;
  return INTA_OK;
}

static void release(void *device, inta_buffer *buffer) {
  (void)buffer;
  dsp_memory_destroy(&((dsp_device *)device)->space);
}

/* Starts the process for a program, unless it is running. One process serves all the regions of a plan. */
static inta_status enter(dsp_device *dsp, const dsp_program *program, inta_error *error) {
  if (dsp->process.id && dsp->running == program) return INTA_OK;
  dsp_stop(&dsp->process);
  dsp->running = program;
  const int files[] = {dsp->space.file, program->weights.file, program->executable};
  const uint32_t sizes[] = {dsp->space.file_size, program->weights.file_size};
  int32_t ready;
  if (dsp_start(&dsp->process, dsp->emulator, "/proc/self/fd/5", files, DSP_MAX_FILES, error)) return error->status;
  if (dsp_send(&dsp->process, sizes, sizeof sizes, error)) return error->status;
  return dsp_receive(&dsp->process, &ready, sizeof ready, START_TIMEOUT_US, error);
}

static void unload(void *device, void *loaded) {
  dsp_device *dsp = device;
  dsp_program *program = loaded;
  if (dsp->running == program) dsp_stop(&dsp->process), dsp->running = NULL;
  if (program->executable >= 0) close(program->executable);
  dsp_memory_destroy(&program->weights);
  free(program);
}

static int within(uint64_t first, uint64_t count, uint64_t size) { return first <= size && count <= size - first; }

static inta_status upload(dsp_program *program, const inta_blob *blob, inta_error *error) {
  blob_footer footer;
  if (blob->size < sizeof footer) return malformed(error);
  memcpy(&footer, blob->data + blob->size - sizeof footer, sizeof footer);
  const uint64_t tables_size = (uint64_t)footer.spans * sizeof(span) + sizeof footer;
  if (memcmp(footer.magic, "INHX", 4)) return malformed(error);
  if (footer.version != BLOB_VERSION)
    return inta_fail(error, INTA_DEVICE_FAILED, "its blob is of version %u: update the runtime", footer.version);
  if (tables_size > blob->size) return malformed(error);

  const size_t executable_size = blob->size - tables_size;
  if (dsp_memory_create(&program->weights, footer.weights_size, error)) return error->status;
  for (uint32_t i = 0; i < footer.spans; i++) {
    span each;
    memcpy(&each, blob->data + executable_size + i * sizeof each, sizeof each);
    if (!within(each.offset, each.size, blob->weights_size)) return malformed(error);
    if (!within(each.device_offset, each.size, footer.weights_size)) return malformed(error);
    memcpy(program->weights.data + each.device_offset, blob->weights + each.offset, each.size);
  }
  program->entries = footer.entries;
  return (program->executable = dsp_file_of(blob->data, executable_size)) < 0 ? no_memory(error) : INTA_OK;
}

static inta_status load(void *device, const inta_blob *blob, void **loaded, inta_error *error) {
  dsp_device *dsp = device;
  dsp_program *program = calloc(1, sizeof *program);
  if (!program) return no_memory(error);
  program->executable = -1;
  if (upload(program, blob, error) || (!dsp->process.id && enter(dsp, program, error)))
    return unload(dsp, program), error->status;
  *loaded = program;
  return INTA_OK;
}

static inta_status submit(void *device, const inta_call *call, void **event, inta_error *error) {
  dsp_device *dsp = device;
  const dsp_program *program = call->program;
  const uint32_t count = call->input_count + call->output_count, request[] = {call->entry, count};
  if (call->entry >= program->entries) return malformed(error);
  if (enter(dsp, program, error) || dsp_send(&dsp->process, request, sizeof request, error)) return error->status;
  for (uint32_t i = 0; i < count; i++)
    if (dsp_send(&dsp->process, &(uint32_t){call->arguments[i].offset}, 4, error)) return error->status;
  *event = (void *)call;
  return INTA_OK;
}

/* A process that is late is killed, so a stalled one leaves no thread waiting for it. */
static inta_status wait_for(void *device, void *event, inta_error *error) {
  dsp_device *dsp = device;
  int32_t fault;
  if (dsp_receive(&dsp->process, &fault, sizeof fault, ((const inta_call *)event)->timeout_us, error))
    return error->status;
  return fault ? inta_fail(error, INTA_DEVICE_FAILED, "a kernel reported fault %d", fault) : INTA_OK;
}

const inta_driver inta_dsp_driver = {
    .hal_version = INTA_HAL_VERSION,
    .name = "dsp",
    .probe = probe,
    .close = free,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .release = release,
    .submit = submit,
    .wait = wait_for,
};
