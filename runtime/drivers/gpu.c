/* Runs the launches of an OpenCL blob, whose format docs/gpu.md gives. */
#include "gpu.h"

#include <stdlib.h>

enum { BLOB_VERSION = 1, WEIGHTS_ALIGNMENT = 64 };
enum { IN_SPACE, IN_WEIGHTS, IN_FIRST_ARGUMENT };

typedef struct {
  char magic[4];
  uint32_t version, spans, operands, launches, entries, kernels, source_size;
} blob_header;

typedef struct {
  uint64_t offset, size;
} span;

typedef struct {
  uint64_t offset;
  uint32_t place, unused;
} operand;

typedef struct {
  uint32_t first, count;
} rows;

typedef struct {
  uint32_t kernel, groups, group;
  rows operands;
} launch;

typedef struct {
  blob_header counts;
  const span *spans;
  const operand *operands;
  const launch *launches;
  const rows *entries;
  const char *source;
  cl_object program, weights, kernels[];
} gpu_program;

static inta_status malformed(inta_error *error) { return inta_fail(error, INTA_DEVICE_FAILED, "its blob is malformed"); }

static inta_status no_memory(inta_error *error) { return inta_fail(error, INTA_DEVICE_FAILED, "memory ran out"); }

static void close_device(void *device) {
  gpu_close(device);
  free(device);
}

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)context;
  gpu_device *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return no_memory(error);
  if (gpu_open(gpu, settings, error)) return close_device(gpu), error->status;
  *device = gpu, *info = gpu->info;
  return INTA_OK;
}

static int within(uint64_t first, uint64_t count, uint64_t size) { return first <= size && count <= size - first; }

/* Finds the tables, and says whether all that they point at is there. */
static int find_tables(gpu_program *p, const inta_blob *blob) {
  const blob_header *n = &p->counts;
  const uint64_t size = sizeof *n + (uint64_t)n->spans * sizeof(span) + (uint64_t)n->operands * sizeof(operand) +
                        (uint64_t)n->launches * sizeof(launch) + (uint64_t)n->entries * sizeof(rows) + n->source_size;
  if (size != blob->size || !n->source_size) return 0;
  p->spans = (const span *)(blob->data + sizeof *n);
  p->operands = (const operand *)(p->spans + n->spans);
  p->launches = (const launch *)(p->operands + n->operands);
  p->entries = (const rows *)(p->launches + n->launches);
  p->source = (const char *)(p->entries + n->entries);
  int sound = 1;
  for (uint32_t i = 0; i < n->spans; i++) sound &= within(p->spans[i].offset, p->spans[i].size, blob->weights_size);
  for (uint32_t i = 0; i < n->entries; i++) sound &= within(p->entries[i].first, p->entries[i].count, n->launches);
  for (const launch *l = p->launches; l < p->launches + n->launches; l++)
    sound &= l->kernel < n->kernels && within(l->operands.first, l->operands.count, n->operands);
  return sound;
}

static size_t padded(size_t size) { return size + -size % WEIGHTS_ALIGNMENT; }

/* The device gets its own spans of the artifact's weights, once. */
static inta_status upload_weights(const gpu_device *gpu, gpu_program *p, const uint8_t *weights, inta_error *error) {
  size_t size = 0, offset = 0;
  int32_t code = 0;
  for (uint32_t i = 0; i < p->counts.spans; i++) size += padded(p->spans[i].size);
  if (size) p->weights = gpu->CreateBuffer(gpu->context, CL_MEM_READ_ONLY, size, NULL, &code);
  for (const span *s = p->spans; !code && s < p->spans + p->counts.spans; offset += padded(s++->size))
    code = gpu->EnqueueWriteBuffer(gpu->queue, p->weights, 0, offset, s->size, weights + s->offset, 0, NULL, NULL);
  const int32_t finished = gpu->Finish(gpu->queue);
  return code || finished ? gpu_failed(error, "upload the weights", code ? code : finished) : INTA_OK;
}

static inta_status create_kernels(const gpu_device *gpu, gpu_program *p, inta_error *error) {
  for (uint32_t i = 0; i < p->counts.kernels; i++) {
    char name[16];
    int32_t code;
    snprintf(name, sizeof name, "k%u", (unsigned)i);
    if (!(p->kernels[i] = gpu->CreateKernel(p->program, name, &code))) return gpu_failed(error, "find a kernel", code);
  }
  return INTA_OK;
}

static void unload(void *device, void *program) {
  const gpu_device *gpu = device;
  gpu_program *p = program;
  for (uint32_t i = 0; i < p->counts.kernels && p->kernels[i]; i++) gpu->ReleaseKernel(p->kernels[i]);
  if (p->program) gpu->ReleaseProgram(p->program);
  if (p->weights) gpu->ReleaseMemObject(p->weights);
  free(p);
}

static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  const blob_header *header = (const blob_header *)blob->data;
  if (blob->size < sizeof *header || memcmp(header->magic, "INCL", 4)) return malformed(error);
  if (header->version != BLOB_VERSION)
    return inta_fail(error, INTA_DEVICE_FAILED, "its blob has version %u, and needs a newer runtime", header->version);
  if (header->kernels > blob->size / sizeof(launch)) return malformed(error);
  gpu_program *p = calloc(1, sizeof *p + header->kernels * sizeof *p->kernels);
  if (!p) return no_memory(error);
  p->counts = *header;
  if (!find_tables(p, blob)) return free(p), malformed(error);
  if (gpu_build(device, p->source, header->source_size, &p->program, error) || create_kernels(device, p, error) ||
      upload_weights(device, p, blob->weights, error))
    return unload(device, p), error->status;
  *program = p;
  return INTA_OK;
}

static inta_status allocate(void *device, inta_buffer *buffer, inta_error *error) {
  const gpu_device *gpu = device;
  int32_t code;
  buffer->handle = gpu->CreateBuffer(gpu->context, CL_MEM_READ_WRITE, buffer->size, NULL, &code);
  return buffer->handle ? INTA_OK : gpu_failed(error, "allocate the device's memory", code);
}

static inta_status import(void *device, inta_buffer *buffer, int writable, inta_error *error) {
  (void)error;
  const gpu_device *gpu = device;
  const uint64_t flags = CL_MEM_USE_HOST_PTR | (writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY);
  if (gpu->shares_memory) buffer->handle = gpu->CreateBuffer(gpu->context, flags, buffer->size, buffer->host, NULL);
  return buffer->handle ? INTA_OK : INTA_UNSUPPORTED;
}

static void release(void *device, inta_buffer *buffer) { ((const gpu_device *)device)->ReleaseMemObject(buffer->handle); }

static inta_status write_tensor(void *device, const inta_argument *to, const void *from, inta_error *error) {
  const gpu_device *gpu = device;
  const int32_t code = gpu->EnqueueWriteBuffer(gpu->queue, to->buffer->handle, 1, to->offset, to->size, from, 0, NULL, NULL);
  return code ? gpu_failed(error, "upload a tensor", code) : INTA_OK;
}

static inta_status read_tensor(void *device, const inta_argument *from, void *to, inta_error *error) {
  const gpu_device *gpu = device;
  const int32_t code =
      gpu->EnqueueReadBuffer(gpu->queue, from->buffer->handle, 1, from->offset, from->size, to, 0, NULL, NULL);
  return code ? gpu_failed(error, "download a tensor", code) : INTA_OK;
}

static inta_status enqueue(const gpu_device *gpu, const inta_call *call, const launch *l, inta_error *error) {
  const gpu_program *p = call->program;
  const cl_object kernel = p->kernels[l->kernel];
  int32_t code = 0;
  for (uint32_t i = 0; i < l->operands.count && !code; i++) {
    const operand *o = &p->operands[l->operands.first + i];
    cl_object buffer = o->place == IN_SPACE ? call->space->handle : p->weights;
    uint64_t offset = o->offset;
    if (o->place >= IN_FIRST_ARGUMENT) {
      if (o->place - IN_FIRST_ARGUMENT >= call->input_count + call->output_count) return malformed(error);
      const inta_argument *argument = &call->arguments[o->place - IN_FIRST_ARGUMENT];
      buffer = argument->buffer->handle, offset += argument->offset;
    }
    code = gpu->SetKernelArg(kernel, 2 * i, sizeof buffer, &buffer);
    if (!code) code = gpu->SetKernelArg(kernel, 2 * i + 1, sizeof offset, &offset);
  }
  const size_t group = l->group, items = group * l->groups;
  if (!code) code = gpu->EnqueueNDRangeKernel(gpu->queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
  return code ? gpu_failed(error, "launch a kernel", code) : INTA_OK;
}

/* A device may keep what it wrote to the host's memory in a cache, until that is mapped. */
static int32_t publish(const gpu_device *gpu, const inta_buffer *imported) {
  int32_t code;
  void *mapped = gpu->EnqueueMapBuffer(gpu->queue, imported->handle, 0, CL_MAP_READ, 0, imported->size, 0, NULL, NULL, &code);
  return code ? code : gpu->EnqueueUnmapMemObject(gpu->queue, imported->handle, mapped, 0, NULL, NULL);
}

static inta_status submit(void *device, const inta_call *call, void **event, inta_error *error) {
  const gpu_device *gpu = device;
  const gpu_program *p = call->program;
  if (call->entry >= p->counts.entries) return malformed(error);
  const rows launches = p->entries[call->entry];
  for (uint32_t i = 0; i < launches.count; i++)
    if (enqueue(gpu, call, &p->launches[launches.first + i], error)) return gpu->Finish(gpu->queue), error->status;
  int32_t code = 0;
  for (uint32_t i = call->input_count; i < call->input_count + call->output_count && !code; i++)
    if (call->arguments[i].buffer != call->space) code = publish(gpu, call->arguments[i].buffer);
  if (!code) code = gpu->EnqueueMarkerWithWaitList(gpu->queue, 0, NULL, event);
  if (code) return gpu->Finish(gpu->queue), gpu_failed(error, "finish a region", code);
  gpu->Flush(gpu->queue);
  return INTA_OK;
}

/* After a kernel has failed, OpenCL promises nothing of its context. */
static inta_status wait_for(void *device, void *event, inta_error *error) {
  const gpu_device *gpu = device;
  const int32_t code = gpu->WaitForEvents(1, &event);
  gpu->ReleaseEvent(event);
  if (!code) return INTA_OK;
  gpu->Finish(gpu->queue);
  return inta_fail(error, INTA_DEVICE_LOST, "a kernel failed (OpenCL error %d)", (int)code);
}

const inta_driver inta_gpu_driver = {
    .hal_version = INTA_HAL_VERSION,
    .name = "gpu",
    .probe = probe,
    .close = close_device,
    .load = load,
    .unload = unload,
    .allocate = allocate,
    .import = import,
    .release = release,
    .write = write_tensor,
    .read = read_tensor,
    .submit = submit,
    .wait = wait_for,
};
