/* Drives an Ethos-U through Arm's core driver, which the application links and starts with ethosu_init().
   Commands and weights are used where they lie, so an artifact can stay in flash. docs/npu.md describes the blob. */
#include <stdbool.h>

#include "../../support/ethos_u.h"
#include "../include/intarsia_hal.h"

enum { MAGIC = 'I' | 'N' << 8 | 'P' << 16 | 'U' << 24, VERSION = 2 };

typedef struct {
  uint32_t offset, size;
} npu_span;

typedef struct {
  uint32_t index; /* the index among the region's inputs, or among its outputs */
  npu_span in_scratch;
} npu_port;

typedef struct {
  uint32_t magic, version;
  npu_span commands, weights, manifest, tosa; /* in the blob */
  npu_span scratch, fast_scratch;             /* in the device's space */
  uint32_t input_count, output_count;
  npu_port ports[];
} npu_blob;

static bool lies_in(npu_span span, size_t size) { return span.offset <= size && span.size <= size - span.offset; }

static bool lies_aligned_in(npu_span span, size_t size) {
  return lies_in(span, size) && span.offset % INTA_NPU_ALIGNMENT == 0;
}

static inta_status npu_probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                             inta_error *error) {
  (void)context, (void)settings, (void)error;
  *device = NULL;
  strcpy(info->name, "Ethos-U");
  strcpy(info->version, "0");
  return INTA_OK;
}

static inta_status npu_load(void *device, const inta_blob *given, void **program, inta_error *error) {
  (void)device;
  const npu_blob *blob = (const npu_blob *)given->data;
  if ((uintptr_t)blob % 16) return inta_fail(error, INTA_DEVICE_FAILED, "the artifact is not aligned to 16 bytes");
  if (given->size < sizeof *blob || blob->magic != MAGIC || blob->version != VERSION)
    return inta_fail(error, INTA_DEVICE_FAILED, "its blob is not of format %d (compile the model again)", VERSION);
  const uint64_t port_count = (uint64_t)blob->input_count + blob->output_count;
  bool is_sound = port_count <= (given->size - sizeof *blob) / sizeof *blob->ports && blob->commands.size >= 4 &&
                  lies_aligned_in(blob->commands, given->size) && lies_aligned_in(blob->weights, given->size);
  for (uint32_t i = 0; is_sound && i < port_count; i++) is_sound = lies_in(blob->ports[i].in_scratch, blob->scratch.size);
  if (!is_sound) return inta_fail(error, INTA_DEVICE_FAILED, "its blob is damaged");
  /* The CPU may just have written the artifact, and the core driver does not clean the commands. */
  INTA_NPU_CACHE(ethosu_flush_dcache, given->data, given->size);
  *program = (void *)blob;
  return INTA_OK;
}

static const inta_argument *argument_of(const inta_call *call, const npu_blob *blob, uint32_t port) {
  const bool is_output = port >= blob->input_count;
  const uint32_t index = blob->ports[port].index;
  if (index >= (is_output ? call->output_count : call->input_count)) return NULL;
  const inta_argument *argument = &call->arguments[index + (is_output ? call->input_count : 0)];
  return argument->size == blob->ports[port].in_scratch.size ? argument : NULL;
}

static inta_status npu_submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)device, (void)event;
  const npu_blob *blob = call->program;
  const uint32_t port_count = blob->input_count + blob->output_count;
  bool fits = lies_aligned_in(blob->scratch, call->space->size) && lies_aligned_in(blob->fast_scratch, call->space->size);
  for (uint32_t i = 0; fits && i < port_count; i++) fits = argument_of(call, blob, i);
  if (!fits) return inta_fail(error, INTA_DEVICE_FAILED, "its blob does not fit its plan (compile the model again)");

  uint8_t *space = call->space->host, *scratch = space + blob->scratch.offset;
  for (uint32_t i = 0; i < blob->input_count; i++) {
    const inta_argument *input = argument_of(call, blob, i);
    memcpy(scratch + blob->ports[i].in_scratch.offset, (uint8_t *)input->buffer->host + input->offset, input->size);
  }
  const uint8_t *start = call->program;
  const void *const bases[] = {start + blob->weights.offset, scratch, space + blob->fast_scratch.offset};
  const size_t sizes[] = {blob->weights.size, blob->scratch.size, blob->fast_scratch.size};
  if (inta_npu_invoke(start + blob->commands.offset, blob->commands.size, bases, sizes))
    return inta_fail(error, INTA_DEVICE_FAILED, "the core driver failed (check npu.chip and the fast memory's size)");
  for (uint32_t i = blob->input_count; i < port_count; i++) {
    const inta_argument *output = argument_of(call, blob, i);
    memcpy((uint8_t *)output->buffer->host + output->offset, scratch + blob->ports[i].in_scratch.offset, output->size);
  }
  return INTA_OK;
}

const inta_driver inta_npu_driver = {
    .hal_version = INTA_HAL_VERSION,
    .name = "npu",
    .probe = npu_probe,
    .load = npu_load,
    .submit = npu_submit,
};
