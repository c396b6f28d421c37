#include "any_gpu.h"

#include <stddef.h>
#include <stdlib.h>

enum { BLOB_VERSION = 2, ALIGNMENT = 64, VECTOR_BYTES = 16, FORMULA_DEPTH = 64, MIB = 1 << 20 };
enum { END, CONSTANT, SIZE, ADD, MULTIPLY, FLOOR_DIVIDE, MODULO, MIN, MAX };
#define LARGEST_BUFFER ((uint64_t)INT32_MAX) /* Kernels count bytes in 31 bits. */

inta_status gpu_malformed(inta_error *error) { return inta_fail(error, INTA_DEVICE_FAILED, "its blob is malformed"); }

inta_status gpu_no_memory(inta_error *error) { return inta_fail(error, INTA_DEVICE_FAILED, "memory ran out"); }

inta_status gpu_check_group(const gpu_device *gpu, uint32_t needed, uint64_t allowed, inta_error *error) {
  if (needed <= allowed) return INTA_OK;
  const unsigned option = allowed >= 128 ? 128 : 64;
  char remedy[64] = "";
  if (allowed >= option)
    snprintf(remedy, sizeof remedy, "; compile with --backend-option %s.max_group=%u", gpu->api->name, option);
  return inta_fail(error, INTA_DEVICE_FAILED, "a kernel needs work groups of %u, and this GPU allows %u%s",
                   (unsigned)needed, (unsigned)allowed, remedy);
}

static int within(uint64_t first, uint64_t count, uint64_t size) { return first <= size && count <= size - first; }

static uint64_t padded(uint64_t size) { return size + -size % ALIGNMENT; }

static void drop(gpu_device *gpu, gpu_buffer *buffer) {
  if (buffer->handle) gpu->api->destroy(gpu, buffer);
  *buffer = (gpu_buffer){0};
}

/* Makes a buffer, or replaces one that is too small. */
static inta_status reserve(gpu_device *gpu, gpu_buffer *buffer, uint64_t size, gpu_use use, inta_error *error) {
  const uint64_t most = gpu->max_buffer < LARGEST_BUFFER ? gpu->max_buffer : LARGEST_BUFFER;
  if (buffer->handle && size <= buffer->size) return INTA_OK;
  drop(gpu, buffer);
  if (padded(size) > most)
    return inta_fail(error, INTA_DEVICE_FAILED, "the model's %s need a buffer of %llu MiB, and this GPU allows %llu",
                     use == GPU_FOR_WEIGHTS ? "weights" : "tensors", (unsigned long long)(size + MIB - 1) / MIB,
                     (unsigned long long)most / MIB);
  *buffer = (gpu_buffer){.size = padded(size + !size), .serial = ++gpu->serials};
  return gpu->api->create(gpu, buffer, use, error);
}

void gpu_close(void *device) {
  gpu_device *gpu = device;
  for (uint32_t i = 0; i < gpu->kept_count; i++) drop(gpu, &gpu->kept[i]);
  drop(gpu, &gpu->space), drop(gpu, &gpu->sizes), drop(gpu, &gpu->outbox);
  gpu->api->close(gpu);
  free(gpu->kept);
  free(gpu);
}

inta_status gpu_allocate(void *device, inta_buffer *space, inta_error *error) {
  gpu_device *gpu = device;
  return reserve(gpu, &gpu->space, space->size, GPU_FOR_TENSORS, error);
}

static const char *skip_texts(const char *text, const char *end, uint32_t count) {
  while (count-- && text < end) text += strlen(text) + 1;
  return text;
}

static const void *take(const inta_blob *blob, uint64_t *at, uint64_t size) {
  *at += size;
  return *at <= blob->size ? blob->data + (*at - size) : NULL;
}

/* Finds the tables, and checks that all their indices and spans are in range. */
static int find_tables(gpu_program *p, const inta_blob *blob, uint64_t at) {
  gpu_header *n = &p->counts;
#define TABLE(name) (p->name = take(blob, &at, (uint64_t)n->name * sizeof *p->name))
  TABLE(spans), TABLE(operands), TABLE(launches), TABLE(entries), TABLE(pages), TABLE(appends), TABLE(terms);
  if (at + n->text_bytes != blob->size || !n->text_bytes || n->kernels > n->launches) return 0;
  p->messages = (const char *)blob->data + at, p->end = p->messages + n->text_bytes;
  if (n->version == 1) p->only_page.count = n->spans, p->pages = &p->only_page, n->pages = 1;
  if (n->version > 1 && p->end[-1]) return 0;
  int sound = (p->code = skip_texts(p->messages, p->end, n->messages)) < p->end;
  for (uint32_t i = 0; i < n->spans; i++) sound &= within(p->spans[i].offset, p->spans[i].size, blob->weights_size);
  for (uint32_t i = 0; i < n->pages; i++) sound &= within(p->pages[i].first, p->pages[i].count, n->spans);
  for (uint32_t i = 0; i < n->entries; i++) sound &= within(p->entries[i].first, p->entries[i].count, n->launches);
  for (const gpu_launch *l = p->launches; l < p->launches + n->launches; l++)
    sound &= l->kernel < n->kernels && within(l->operands.first, l->operands.count, n->operands);
  return sound;
}

static inta_status upload_page(gpu_device *gpu, gpu_program *p, uint32_t page, const uint8_t *weights,
                               inta_error *error) {
  const gpu_span *first = p->spans + p->pages[page].first, *stop = first + p->pages[page].count;
  uint64_t size = 0, offset = 0;
  for (const gpu_span *s = first; s < stop; s++) size += padded(s->size);
  inta_status status = reserve(gpu, &p->weights[page], size, GPU_FOR_WEIGHTS, error);
  for (const gpu_span *s = first; !status && s < stop; offset += padded(s++->size))
    if (s->size) status = gpu->api->write(gpu, &p->weights[page], offset, weights + s->offset, s->size, error);
  return status;
}

void gpu_unload(void *device, void *program) {
  gpu_device *gpu = device;
  gpu_program *p = program;
  if (p->built) gpu->api->discard(gpu, p);
  for (uint32_t i = 0; p->weights && i < p->counts.pages; i++) drop(gpu, &p->weights[i]);
  free(p->weights);
  free(p);
}

static inta_status prepare(gpu_device *gpu, gpu_program *p, const inta_blob *blob, inta_error *error) {
  size_t header = offsetof(gpu_header, pages);
  if (blob->size < sizeof p->counts || memcmp(blob->data, gpu->api->magic, 4)) return gpu_malformed(error);
  const uint32_t version = ((const gpu_header *)blob->data)->version;
  if (version > BLOB_VERSION)
    return inta_fail(error, INTA_DEVICE_FAILED, "its blob has version %u, and needs a newer runtime",
                     (unsigned)version);
  memcpy(&p->counts, blob->data, header = version == 1 ? header : sizeof p->counts);
  if (version < gpu->api->oldest_version || !find_tables(p, blob, header)) return gpu_malformed(error);
  for (uint32_t i = 0; i < p->counts.launches; i++)
    if (gpu_check_group(gpu, p->launches[i].group, gpu->max_group, error)) return error->status;
  if (!(p->weights = calloc(p->counts.pages + 1, sizeof *p->weights))) return gpu_no_memory(error);
  inta_status status = gpu->api->build(gpu, p, error);
  for (uint32_t i = 0; !status && i < p->counts.pages; i++) status = upload_page(gpu, p, i, blob->weights, error);
  return status;
}

inta_status gpu_load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  gpu_program *p = calloc(1, sizeof *p);
  if (!p) return gpu_no_memory(error);
  if (prepare(device, p, blob, error)) return gpu_unload(device, p), error->status;
  *program = p;
  return INTA_OK;
}

static int64_t apply(uint32_t operation, int64_t a, int64_t b) {
  const int64_t quotient = b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
  switch (operation) {
    case ADD: return a + b;
    case MULTIPLY: return a * b;
    case FLOOR_DIVIDE: return quotient;
    case MODULO: return b ? a - quotient * b : 0;
    case MIN: return a < b ? a : b;
    default: return a > b ? a : b;
  }
}

/* Evaluates a formula in postfix order. Returns -1 unless every step fits 32 bits. */
static int64_t evaluate(const inta_call *call, uint32_t first) {
  const gpu_program *p = call->program;
  int64_t stack[FORMULA_DEPTH], value;
  uint32_t depth = 0;
  for (uint32_t i = first; i < p->counts.terms; i++) {
    const gpu_term term = p->terms[i];
    if (term.operation == END) return depth != 1 ? -1 : stack[0] < 0 ? 0 : stack[0];
    if (term.operation == SIZE && (uint32_t)term.value >= call->dim_count) return -1;
    if (term.operation > SIZE ? depth < 2 : depth == FORMULA_DEPTH) return -1;
    if (term.operation > SIZE)
      depth -= 2, value = apply(term.operation, stack[depth], stack[depth + 1]);
    else
      value = term.operation == SIZE ? call->dims[term.value] : term.value;
    if (value != (int32_t)value) return -1;
    stack[depth++] = value;
  }
  return -1;
}

int64_t gpu_groups(const inta_call *call, const gpu_launch *launch) {
  return ((const gpu_program *)call->program)->counts.version == 1 ? launch->groups : evaluate(call, launch->groups);
}

const gpu_buffer *gpu_locate(const gpu_device *gpu, const inta_call *call, const gpu_operand *operand,
                             uint64_t *offset) {
  const gpu_program *p = call->program;
  const uint32_t argument = (uint32_t)operand->place - GPU_IN_FIRST_ARGUMENT;
  *offset = operand->offset;
  switch (operand->place) {
    case GPU_IN_OUTBOX: return &gpu->outbox;
    case GPU_IN_SIZES: return &gpu->sizes;
    case GPU_IN_SPACE: return &gpu->space;
    case GPU_IN_WEIGHTS: return operand->page < p->counts.pages ? &p->weights[operand->page] : NULL;
  }
  if (argument >= call->input_count + call->output_count) return NULL;
  *offset += call->arguments[argument].offset;
  return call->homes[argument].state ? &gpu->kept[call->homes[argument].state - 1] : &gpu->space;
}

static gpu_buffer *kept_buffer(gpu_device *gpu, uint32_t state) {
  if (state >= gpu->kept_count) {
    gpu_buffer *more = realloc(gpu->kept, (state + (size_t)1) * sizeof *more);
    if (!more) return NULL;
    for (gpu->kept = more; gpu->kept_count <= state;) more[gpu->kept_count++] = (gpu_buffer){0};
  }
  return &gpu->kept[state];
}

/* Makes room for a kept state, and uploads an input that the device does not have. */
static inta_status upload_argument(gpu_device *gpu, const inta_call *call, uint32_t index, inta_error *error) {
  const inta_home *home = &call->homes[index];
  const inta_argument *argument = &call->arguments[index];
  gpu_buffer *buffer = home->state ? kept_buffer(gpu, home->state - 1) : &gpu->space;
  if (!buffer) return gpu_no_memory(error);
  if (argument->offset % VECTOR_BYTES && ((const gpu_program *)call->program)->counts.version > 1)
    return gpu_malformed(error);
  if (home->state && reserve(gpu, buffer, argument->size, GPU_FOR_TENSORS, error)) return error->status;
  if (index >= call->input_count || !argument->size || home->resident) return INTA_OK;
  *call->bytes_copied += argument->size;
  return gpu->api->write(gpu, buffer, argument->offset, home->data, argument->size, error);
}

static inta_status upload(gpu_device *gpu, const inta_call *call, uint64_t outbox_bytes, inta_error *error) {
  int32_t sizes[GPU_MAX_SIZES] = {0};
  const uint32_t no_fault = 0;
  if (call->dim_count > GPU_MAX_SIZES)
    return inta_fail(error, INTA_DEVICE_FAILED, "over %d of its sizes vary", GPU_MAX_SIZES);
  for (uint32_t i = 0; i < call->dim_count; i++) sizes[i] = (int32_t)call->dims[i];
  if (reserve(gpu, &gpu->sizes, sizeof sizes, GPU_FOR_SIZES, error) ||
      reserve(gpu, &gpu->outbox, outbox_bytes, GPU_FOR_TENSORS, error) ||
      (call->dim_count && gpu->api->write(gpu, &gpu->sizes, 0, sizes, call->dim_count * sizeof *sizes, error)) ||
      (outbox_bytes && gpu->api->write(gpu, &gpu->outbox, 0, &no_fault, sizeof no_fault, error)))
    return error->status;
  for (uint32_t i = 0; i < call->input_count + call->output_count; i++)
    if (upload_argument(gpu, call, i, error)) return error->status;
  return INTA_OK;
}

/* Returns how many words of the outbox the call fills, or -1. The outbox brings a fault and any appended rows to the
 * host. */
static int64_t outbox_words(const inta_call *call) {
  const gpu_program *p = call->program;
  int64_t words = p->counts.messages > 0;
  for (const gpu_append *a = p->appends; a < p->appends + p->counts.appends; a++) {
    if (a->entry != call->entry) continue;
    const int64_t rows = evaluate(call, a->rows);
    if (rows < 0 || a->argument >= call->input_count + call->output_count || (a->stride | a->length) >> 30) return -1;
    const int64_t end = rows ? a->first + (rows - 1) * a->stride + 1 + a->length : 1;
    words = end > words ? end : words;
  }
  return words >> 29 ? -1 : words;
}

/* Writes the rows that the kernels appended to the device's caches into the host's. */
static inta_status deliver(const inta_call *call, const uint32_t *outbox, inta_error *error) {
  const gpu_program *p = call->program;
  if (*outbox > p->counts.messages) return gpu_malformed(error);
  if (*outbox) return inta_fail(error, INTA_MODEL_FAILED, "%s", skip_texts(p->messages, p->end, *outbox - 1));
  for (const gpu_append *a = p->appends; a < p->appends + p->counts.appends; a++) {
    if (a->entry != call->entry) continue;
    const inta_home *home = &call->homes[a->argument];
    const uint64_t bytes = a->length * sizeof *outbox;
    for (int64_t row = evaluate(call, a->rows); row--;) {
      const uint32_t *record = outbox + a->first + row * a->stride;
      if (!home->state || !within(*record * bytes, bytes, call->arguments[a->argument].size))
        return gpu_malformed(error);
      memcpy((char *)home->data + *record * bytes, record + 1, bytes);
    }
  }
  return INTA_OK;
}

inta_status gpu_submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)event;
  gpu_device *gpu = device;
  const int64_t words = call->entry < ((const gpu_program *)call->program)->counts.entries ? outbox_words(call) : -1;
  if (words < 0) return gpu_malformed(error);
  if (upload(gpu, call, words * sizeof(uint32_t), error)) return error->status;
  gpu_download *downloads = malloc((call->output_count + 1) * sizeof *downloads + (words + 1) * sizeof(uint32_t));
  if (!downloads) return gpu_no_memory(error);
  uint32_t count = 0, *outbox = (uint32_t *)(downloads + call->output_count + 1);
  *outbox = 0;
  if (words) downloads[count++] = (gpu_download){&gpu->outbox, 0, words * sizeof *outbox, outbox};
  *call->bytes_copied += words > 1 ? (words - 1) * sizeof *outbox : 0;
  for (uint32_t i = call->input_count; i < call->input_count + call->output_count; i++) {
    const inta_argument *output = &call->arguments[i];
    if (call->homes[i].resident || !output->size) continue;
    downloads[count++] = (gpu_download){&gpu->space, output->offset, output->size, call->homes[i].data};
    *call->bytes_copied += output->size;
  }
  inta_status status = gpu->api->run(gpu, call, downloads, count, error);
  if (!status) status = deliver(call, outbox, error);
  free(downloads);
  return status;
}
