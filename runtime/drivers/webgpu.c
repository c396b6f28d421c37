/* Runs a GPU blob with WebGPU. runtime/web/package/webgpu.js does the same in a browser. */
#include "webgpu.h"

#include <stdlib.h>

enum { CHOICES = 2, MOST_OPERANDS = 64, OFFSETS_BYTES = 4 * MOST_OPERANDS, MOST_GROUPS_IN_LINE = 65535 };

/* A launch keeps its bindings until one of its operands moves. */
typedef struct {
  wg_object bindings;
  uint64_t digest;
} bound_launch;

typedef struct {
  gpu_buffer offsets; /* the offsets of each launch's operands */
  bound_launch *launches;
  wg_object pipelines[];
} wg_built;

static uint64_t in_words(uint64_t size) { return size + -size % 4; }

static inta_status create_with(wg_device *wg, gpu_buffer *buffer, uint64_t usage, inta_error *error) {
  buffer->handle = wg->DeviceCreateBuffer(
      wg->device, &(wg_buffer_descriptor){.usage = usage | WG_COPY_TARGET, .size = buffer->size});
  if (!wg_check(wg, "allocate the device's memory", error)) return buffer->handle ? INTA_OK : gpu_no_memory(error);
  if (buffer->handle) wg->BufferRelease(buffer->handle);
  buffer->handle = NULL;
  return error->status;
}

static inta_status create(gpu_device *gpu, gpu_buffer *buffer, gpu_use use, inta_error *error) {
  return create_with((wg_device *)gpu, buffer, use == GPU_FOR_SIZES ? WG_UNIFORM : WG_STORAGE | WG_COPY_SOURCE, error);
}

static void destroy(gpu_device *gpu, gpu_buffer *buffer) { ((wg_device *)gpu)->BufferRelease(buffer->handle); }

/* WebGPU copies whole words. Every tensor has room for that, on the device. */
static inta_status write_buffer(gpu_device *gpu, const gpu_buffer *buffer, uint64_t offset, const void *data,
                                size_t size, inta_error *error) {
  wg_device *wg = (wg_device *)gpu;
  const size_t whole = size - size % 4;
  uint32_t last = 0;
  memcpy(&last, (const char *)data + whole, size - whole);
  if (whole) wg->QueueWriteBuffer(wg->queue, buffer->handle, offset, data, whole);
  if (whole < size) wg->QueueWriteBuffer(wg->queue, buffer->handle, offset + whole, &last, sizeof last);
  return wg_check(wg, "upload a tensor", error);
}

static wg_object compile(wg_device *wg, const char *const parts[CHOICES + 1], inta_error *error) {
  size_t length = 0;
  for (int i = 0; i <= CHOICES; i++) length += strlen(parts[i]);
  char *code = calloc(length + 1, 1);
  if (!code) return gpu_no_memory(error), NULL;
  for (int i = 0; i <= CHOICES; i++) strcat(code, parts[i]);
  const wg_source source = {{NULL, WG_SHADER_SOURCE_WGSL}, {code, length}};
  const wg_object module = wg->DeviceCreateShaderModule(wg->device, &(wg_module_descriptor){.source = &source});
  free(code);
  if (!wg_check(wg, "compile a kernel", error) && module) return module;
  if (module) wg->ShaderModuleRelease(module);
  return NULL;
}

static const char *next_text(const gpu_program *p, const char *text) {
  return text && text + strlen(text) + 1 < p->end ? text + strlen(text) + 1 : NULL;
}

/* The blob begins with pairs of texts. The first of a pair uses an optional feature, and is taken if it compiles. */
static inta_status build(gpu_device *gpu, gpu_program *p, inta_error *error) {
  wg_device *wg = (wg_device *)gpu;
  wg_built *built = p->built = calloc(1, sizeof *built + p->counts.kernels * sizeof *built->pipelines);
  if (!built || !(built->launches = calloc(p->counts.launches + 1, sizeof *built->launches)))
    return gpu_no_memory(error);
  const char *parts[CHOICES + 1], *text = p->code;
  for (int i = 0; i < CHOICES; i++, text = next_text(p, next_text(p, text))) {
    if (!next_text(p, text)) return gpu_malformed(error);
    const wg_object trial = compile(wg, (const char *const[]){text, "", ""}, &(inta_error){0});
    parts[i] = trial ? text : next_text(p, text);
    if (trial) wg->ShaderModuleRelease(trial);
  }
  for (uint32_t i = 0; i < p->counts.kernels; i++, text = next_text(p, text)) {
    if (!(parts[CHOICES] = text)) return gpu_malformed(error);
    const wg_pipeline_descriptor descriptor = {.compute = {.module = compile(wg, parts, error), .entry = {"main", 4}}};
    if (!descriptor.compute.module) return error->status ? error->status : gpu_no_memory(error);
    built->pipelines[i] = wg->DeviceCreateComputePipeline(wg->device, &descriptor);
    wg->ShaderModuleRelease(descriptor.compute.module);
    if (wg_check(wg, "build a kernel", error)) return error->status;
  }
  built->offsets.size = (p->counts.launches + (uint64_t)1) * OFFSETS_BYTES;
  return create_with(wg, &built->offsets, WG_UNIFORM, error);
}

static void discard(gpu_device *gpu, gpu_program *p) {
  const wg_device *wg = (wg_device *)gpu;
  wg_built *built = p->built;
  for (uint32_t i = 0; built->launches && i < p->counts.launches; i++)
    if (built->launches[i].bindings) wg->BindGroupRelease(built->launches[i].bindings);
  for (uint32_t i = 0; i < p->counts.kernels; i++)
    if (built->pipelines[i]) wg->ComputePipelineRelease(built->pipelines[i]);
  if (built->offsets.handle) destroy(gpu, &built->offsets);
  free(built->launches);
  free(built);
}

/* A buffer is bound whole, because a binding's offset must be aligned. The kernel adds each operand's own. */
static inta_status bind_operands(wg_device *wg, const inta_call *call, uint32_t index, inta_error *error) {
  const gpu_program *p = call->program;
  const gpu_launch *l = &p->launches[index];
  const wg_built *built = p->built;
  bound_launch *bound = &built->launches[index];
  wg_binding bindings[MOST_OPERANDS + 1];
  bindings[0] =
      (wg_binding){.buffer = built->offsets.handle, .offset = (uint64_t)index * OFFSETS_BYTES, .size = OFFSETS_BYTES};
  uint32_t offsets[MOST_OPERANDS], count = 1;
  uint64_t digest = 0, offset;
  if (!l->operands.count || l->operands.count > MOST_OPERANDS) return gpu_malformed(error);
  for (uint32_t i = 0; i < l->operands.count; i++) {
    const gpu_operand *operand = &p->operands[l->operands.first + i];
    const gpu_buffer *buffer = gpu_locate(&wg->gpu, call, operand, &offset);
    if (!buffer || operand->binding > count) return gpu_malformed(error);
    if (operand->binding == count)
      bindings[count++] = (wg_binding){.binding = operand->binding, .buffer = buffer->handle, .size = buffer->size};
    offsets[i] = (uint32_t)offset;
    digest = (digest ^ buffer->serial ^ offset << 32) * UINT64_C(0x9e3779b97f4a7c15) + 1;
  }
  if (bound->bindings && bound->digest == digest) return INTA_OK;
  if (bound->bindings) wg->BindGroupRelease(bound->bindings);
  const wg_object layout = wg->ComputePipelineGetBindGroupLayout(built->pipelines[l->kernel], 0);
  bound->bindings = wg->DeviceCreateBindGroup(
      wg->device, &(wg_bindings_descriptor){.layout = layout, .count = count, .bindings = bindings});
  wg->BindGroupLayoutRelease(layout);
  wg->QueueWriteBuffer(wg->queue, built->offsets.handle, bindings[0].offset, offsets,
                       l->operands.count * sizeof *offsets);
  const inta_status status = wg_check(wg, "bind a kernel's operands", error);
  bound->digest = status ? ~digest : digest;
  return status;
}

static inta_status encode_launches(wg_device *wg, const inta_call *call, wg_object pass, inta_error *error) {
  const gpu_program *p = call->program;
  const wg_built *built = p->built;
  const gpu_rows launches = p->entries[call->entry];
  for (uint32_t i = launches.first; i < launches.first + launches.count; i++) {
    const int64_t groups = gpu_groups(call, &p->launches[i]),
                  lines = (groups + MOST_GROUPS_IN_LINE - 1) / MOST_GROUPS_IN_LINE;
    if (groups < 0) return gpu_malformed(error);
    if (!groups) continue;
    if (bind_operands(wg, call, i, error)) return error->status;
    wg->ComputePassEncoderSetPipeline(pass, built->pipelines[p->launches[i].kernel]);
    wg->ComputePassEncoderSetBindGroup(pass, 0, built->launches[i].bindings, 0, NULL);
    wg->ComputePassEncoderDispatchWorkgroups(pass, (uint32_t)((groups + lines - 1) / lines), (uint32_t)lines, 1);
  }
  return INTA_OK;
}

/* The launches, and the copies of their results to a buffer that the host can map, are one submission. */
static inta_status submit_all(wg_device *wg, const inta_call *call, const gpu_download *downloads, uint32_t count,
                              inta_error *error) {
  const wg_object encoder = wg->DeviceCreateCommandEncoder(wg->device, NULL);
  const wg_object pass = wg->CommandEncoderBeginComputePass(encoder, NULL);
  inta_status status = encode_launches(wg, call, pass, error);
  wg->ComputePassEncoderEnd(pass);
  wg->ComputePassEncoderRelease(pass);
  uint64_t at = 0;
  for (const gpu_download *d = downloads; d < downloads + count; at += in_words(d++->size))
    wg->CommandEncoderCopyBufferToBuffer(encoder, d->buffer->handle, d->offset, wg->downloads.handle, at,
                                         in_words(d->size));
  const wg_object commands = wg->CommandEncoderFinish(encoder, NULL);
  if (wg_check(wg, "encode a region", error)) status = error->status;
  if (!status) wg->QueueSubmit(wg->queue, 1, &commands);
  wg->CommandBufferRelease(commands);
  wg->CommandEncoderRelease(encoder);
  return status ? status : wg_check(wg, "submit a region", error);
}

static inta_status run(gpu_device *gpu, const inta_call *call, const gpu_download *downloads, uint32_t count,
                       inta_error *error) {
  wg_device *wg = (wg_device *)gpu;
  uint64_t size = 0;
  for (uint32_t i = 0; i < count; i++) size += in_words(downloads[i].size);
  if (size && (!wg->downloads.handle || wg->downloads.size < size)) {
    if (wg->downloads.handle) destroy(gpu, &wg->downloads);
    wg->downloads.size = size;
    if (create_with(wg, &wg->downloads, WG_MAP_READ, error)) return error->status;
  }
  if (submit_all(wg, call, downloads, count, error)) return error->status;
  if (!size) return INTA_OK;
  if (wg_map(wg, wg->downloads.handle, size, error)) return error->status;
  const char *mapped = wg->BufferGetConstMappedRange(wg->downloads.handle, 0, size);
  for (const gpu_download *d = downloads; mapped && d < downloads + count; mapped += in_words(d++->size))
    memcpy(d->target, mapped, d->size);
  wg->BufferUnmap(wg->downloads.handle);
  return mapped ? wg_check(wg, "run a region", error) : gpu_no_memory(error);
}

static const gpu_api WEBGPU = {"webgpu", "INWG", 2, create, destroy, write_buffer, build, discard, run, wg_close};

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)context;
  wg_device *wg = calloc(1, sizeof *wg);
  if (!wg) return gpu_no_memory(error);
  wg->gpu.api = &WEBGPU;
  if (wg_open(wg, settings, info, error)) return gpu_close(wg), error->status;
  *device = wg;
  return INTA_OK;
}

const inta_driver inta_webgpu_driver = GPU_DRIVER("webgpu", probe);
