/* Mutates an artifact's tables, mends its checksum, then loads and runs whatever is accepted.
   Native code is trusted, so it is replaced by entries that only misreport. Usage: fuzz ARTIFACT ROUNDS SEED */
#include <assert.h>
#include <stdlib.h>

#include "../../runtime/core/model.h"
#include "../../support/kernel_abi.h"

enum { MOST_TENSORS = 8, MOST_BYTES = 1 << 16 };

static uint64_t seed;

static uint64_t draw(uint64_t below) {
  seed ^= seed << 13;
  seed ^= seed >> 7;
  seed ^= seed << 17;
  return seed % below;
}

#ifdef INTA_BARE
int64_t os_now_ns(void) {
  static int64_t now;
  return now += 1000000;
}
#endif

static void misreport(inta_frame *frame) {
  if (!draw(16)) frame->fault = draw(4);
  if (!draw(32)) frame->preserve(frame, (char *)frame->arguments[0] + draw(64), draw(2048));
  if (!draw(4)) frame->dims[0] = (int64_t)draw(600) - 100;
}

static inta_status probe(void *, const char *const *, void **, inta_device_info *, inta_error *) { return INTA_OK; }
static inta_status load(void *, const inta_blob *blob, void **, inta_error *) {
  return blob->size && blob->data[blob->size - 1] == 1 ? INTA_DEVICE_FAILED : INTA_OK;
}
static inta_status allocate(void *, inta_buffer *buffer, inta_error *) {
  return (buffer->host = malloc(buffer->size)) ? INTA_OK : INTA_DEVICE_LOST;
}
static void release(void *, inta_buffer *buffer) { free(buffer->host); }
static inta_status submit(void *, const inta_call *call, void **, inta_error *) {
  for (const inta_argument *a = call->arguments; a < call->arguments + call->input_count + call->output_count; a++)
    memset((char *)a->buffer->host + a->offset, 1, a->size);
  return call->dim_count && call->dims[0] % 3 == 0 ? INTA_DEVICE_FAILED : INTA_OK;
}
static int always(void *) { return 1; }

static void run(inta_model *model, inta_session *session) {
  inta_tensor inputs[MOST_TENSORS] = {0}, outputs[MOST_TENSORS] = {0};
  inta_error error;
  const uint32_t entry = draw(inta_model_entry_count(model));
  const uint32_t count = inta_model_entry_tensor_count(model, entry, INTA_INPUT);
  if (count > MOST_TENSORS || inta_model_entry_tensor_count(model, entry, INTA_OUTPUT) > MOST_TENSORS) return;
  for (uint32_t i = 0; i < count; i++) {
    inta_tensor_info info;
    inta_model_entry_tensor(model, entry, INTA_INPUT, i, &info);
    uint64_t bytes = inta_type_size(info.type);
    for (uint32_t axis = 0; axis < info.rank; axis++)
      bytes *= inputs[i].shape[axis] = info.least[axis] + draw(2 + (info.most[axis] - info.least[axis]) % 300);
    bytes %= MOST_BYTES;
    inputs[i].data = calloc(1, bytes);
    inputs[i].capacity = bytes;
    inputs[i].type = info.type;
    inputs[i].rank = info.rank;
  }
  if (!inta_infer_entry_outputs(session, entry, inputs, outputs, &error)) {
    for (int i = 0; i < MOST_TENSORS; i++) outputs[i].data = malloc(outputs[i].capacity %= MOST_BYTES);
    inta_run_entry(session, entry, inputs, outputs, &error);
    inta_session_rewind(session, (int64_t)draw(3) - 1, &error);
  }
  for (int i = 0; i < MOST_TENSORS; i++) {
    free(inputs[i].data);
    free(outputs[i].data);
  }
}

static int try(const uint8_t *data, size_t size) {
  static inta_entry *const ENTRIES[] = {misreport, misreport, misreport, misreport, misreport};
  static const inta_driver DRIVER = {.hal_version = INTA_HAL_VERSION,
                                     .name = "apart",
                                     .probe = probe,
                                     .load = load,
                                     .allocate = allocate,
                                     .release = release,
                                     .submit = submit};
  inta_model *model;
  inta_session *session = NULL;
  inta_error error;
  const int linked = draw(8) != 0;
  if (inta_model_from_memory(data, size, linked ? &(inta_model_options){ENTRIES, 5} : NULL, &model, &error)) return 0;
  const inta_session_options options = {.adaptive = draw(2),
                                        .deadline_us = draw(2) * 1000000,
                                        .no_fallback = !draw(8),
                                        .denylist = "shared add",
                                        .cancelled = always,
                                        .drivers = (const inta_driver *[]){&DRIVER, NULL}};
  if (!inta_session_create(model, &options, &session, &error) && linked)
    for (int i = 0; i < 3; i++) {
      inta_session_set_objective(session, draw(3), draw(2) * 50);
      run(model, session);
    }
  inta_session_destroy(session);
  inta_model_close(model);
  return 1;
}

static void mutate(uint8_t *data, const fmt_header *original) {
  static const uint64_t EDGES[] = {0,         1,          63,        64,        255,       1 << 16,
                                   INT32_MAX, UINT32_MAX, TOO_LARGE, INT64_MAX, INT64_MIN, -1};
  uint64_t section = draw(original->section_count), start = 8;
  uint64_t size = sizeof *original - start + original->section_count * sizeof *original->sections;
  if (section != FMT_WEIGHTS && section != FMT_REPORT && original->sections[section].size >= 4) {
    start = original->sections[section].offset;
    size = original->sections[section].size;
  }
  uint32_t *words = (uint32_t *)(data + start), *word = &words[draw(size / 4)];
  switch (draw(6)) {
    case 0: *word += draw(5) - 2; break;
    case 1: *word = draw(16); break;
    case 2: *word ^= 1u << draw(32); break;
    case 3: *word = words[draw(size / 4)]; break;
    default: memcpy(word, &EDGES[draw(sizeof EDGES / sizeof *EDGES)], draw(2) ? 4 : 8);
  }
}

int main(int, char **argv) {
  static _Alignas(64) uint8_t original[MOST_BYTES];
  FILE *file = fopen(argv[1], "rb");
  size_t size = fread(original, 1, sizeof original, file);
  fclose(file);
  uint8_t *data;
  assert(!posix_memalign((void **)&data, 64, size));
  seed = atoi(argv[3]) * 0x9E3779B97F4A7C15 + 1;
  assert(try(original, size));
  int accepted = 0;
  for (int round = atoi(argv[2]); round--;) {
    memcpy(data, original, size);
    do mutate(data, (const fmt_header *)original);
    while (draw(2));
    *(uint64_t *)(data + size - 8) = xxh64(data, size - 8);
    accepted += try(data, size);
  }
  free(data);
  printf("%d accepted\n", accepted);
}
