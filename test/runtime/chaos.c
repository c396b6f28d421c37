/* Runs the artifacts of test_sanitizers.py on devices that fail, die or stall at random in every HAL call.
   Usage: chaos RUNS STATEFUL.inta STATELESS.inta RESIDENT.inta */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "intarsia_hal.h"
#include "kernels.c"

enum { LONGEST = 256, RUNS_PER_SESSION = 100, DEADLINE_US = 4000, DEPTH = 3 };
enum { PROBE, CLOSE, LOAD, UNLOAD, ALLOCATE, IMPORT, RELEASE, WRITE, READ, SUBMIT, WAIT, CALLS };

static atomic_uint draws, faults[CALLS], handles, reported;
static atomic_int allocations_left = -1;

static uint32_t draw(uint32_t below) {
  uint64_t x = (atomic_fetch_add_explicit(&draws, 1, memory_order_relaxed) + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  return ((x ^ x >> 27) * 0x94D049BB133111EB >> 32) % below;
}

void *__real_calloc(size_t, size_t), *__real_malloc(size_t);
int __real_posix_memalign(void **, size_t, size_t);
static int exhausted(void) { return allocations_left >= 0 && allocations_left-- == 0; }
void *__wrap_calloc(size_t count, size_t size) { return exhausted() ? NULL : __real_calloc(count, size); }
void *__wrap_malloc(size_t size) { return exhausted() ? NULL : __real_malloc(size); }
int __wrap_posix_memalign(void **data, size_t to, size_t size) {
  return exhausted() ? 1 : __real_posix_memalign(data, to, size);
}

static inta_status fate(int call, inta_error *error) {
  uint32_t luck = draw(call <= ALLOCATE ? 30 : 150);
  if (luck > 3) return INTA_OK;
  atomic_fetch_add_explicit(&faults[call], 1, memory_order_relaxed);
  if (!luck || !error) {
    usleep(draw(2 * DEADLINE_US));
    return INTA_OK;
  }
  return luck == 3 ? INTA_DEVICE_FAILED
                   : inta_fail(error, luck == 1 ? INTA_DEVICE_LOST : INTA_DEVICE_FAILED, "bad luck");
}

static inta_status acquire(int call, void **handle, size_t size, inta_error *error) {
  inta_status status = fate(call, error);
  if (!status) {
    *handle = __real_malloc(size);
    handles++;
  }
  return status;
}

static void give_up(int call, void *handle) {
  fate(call, NULL);
  free(handle);
  handles--;
}

static inta_status probe(void *, const char *const *settings, void **device, inta_device_info *, inta_error *error) {
  inta_status status = acquire(PROBE, device, 1, error);
  assert(!strcmp(inta_setting(settings, "chaos"), "on"));
  return status;
}
static void close_device(void *device) { give_up(CLOSE, device); }
static inta_status load(void *, const inta_blob *blob, void **program, inta_error *error) {
  inta_status status = acquire(LOAD, program, 4, error);
  if (!status) memcpy(*program, blob->weights, 4);
  return status;
}
static void unload(void *, void *program) { give_up(UNLOAD, program); }
static inta_status allocate_apart(void *, inta_buffer *buffer, inta_error *error) {
  return acquire(ALLOCATE, &buffer->handle, buffer->size, error);
}
static inta_status allocate_mapped(void *device, inta_buffer *buffer, inta_error *error) {
  inta_status status = allocate_apart(device, buffer, error);
  buffer->host = buffer->handle;
  return status;
}
static inta_status import(void *, inta_buffer *buffer, int, inta_error *error) {
  return draw(2) ? INTA_UNSUPPORTED : acquire(IMPORT, &buffer->handle, 1, error);
}
static void release(void *, inta_buffer *buffer) { give_up(RELEASE, buffer->handle); }

static int32_t *at(const inta_argument *argument) {
  return (void *)((char *)(argument->buffer->host ? argument->buffer->host : argument->buffer->handle) +
                  argument->offset);
}
static inta_status write_buffer(void *, const inta_argument *target, const void *source, inta_error *error) {
  inta_status status = fate(WRITE, error);
  memcpy(at(target), source, status ? target->size / 2 : target->size);
  return status;
}
static inta_status read_buffer(void *, const inta_argument *source, void *target, inta_error *error) {
  inta_status status = fate(READ, error);
  memcpy(target, at(source), status ? source->size / 2 : source->size);
  return status;
}

/* Spoils the output first, and writes it only after any stall. */
static inta_status submit(void *, const inta_call *call, void **event, inta_error *error) {
  if (call->arguments[1].size) memset(at(&call->arguments[1]), 0xee, call->arguments[1].size);
  *event = (void *)call;
  return fate(SUBMIT, error);
}
static inta_status wait_for(void *, void *event, inta_error *error) {
  const inta_call *call = event;
  inta_status status = fate(WAIT, error);
  for (int64_t i = 0; i < call->dims[0]; i++)
    at(&call->arguments[1])[i] = at(&call->arguments[0])[i] * *(int32_t *)call->program + 1 + status;
  return status;
}

#define COMMON                                                                                            \
  .hal_version = INTA_HAL_VERSION, .probe = probe, .close = close_device, .load = load, .unload = unload, \
  .submit = submit, .wait = wait_for
static const inta_driver *const DRIVERS[] = {
    &(inta_driver){COMMON, .name = "apart", .allocate = allocate_apart, .release = release, .write = write_buffer,
                   .read = read_buffer},
    &(inta_driver){COMMON, .name = "mapped", .allocate = allocate_mapped, .import = import, .release = release},
    &(inta_driver){COMMON, .name = "shared"},
    NULL,
};

static void count_fallback(void *, const inta_span *span) { reported += *span->cause != 0; }

static inta_session_options random_options(void) {
  static const char *const SETTINGS[] = {"chaos=on", NULL};
  return (inta_session_options){.threads = 1 + draw(3),
                                .deadline_us = draw(2) * DEADLINE_US,
                                .retry_us = 20,
                                .adaptive = !draw(4),
                                .profile = !draw(4),
                                .no_fallback = !draw(8),
                                .settings = SETTINGS,
                                .drivers = DRIVERS,
                                .on_fallback = count_fallback};
}

/* These are on the heap and are freed after each run, so that a late device that touches them is caught. */
typedef struct {
  inta_tensor x, y;
  inta_event *event;
} request;

static request random_request(void) {
  int64_t count = 1 + draw(LONGEST);
  int32_t *x = malloc(4 * count);
  for (int64_t i = 0; i < count; i++) x[i] = (int32_t)draw(100) - 2;
  return (request){{x, 4 * count, INTA_INT32, 1, {count}}, {.data = malloc(4 * count), .capacity = 4 * count}, NULL};
}

static unsigned answered, refused;

static void judge(request *r, inta_status status, const inta_session_options *options, int32_t *state) {
  const int32_t *x = r->x.data, *y = r->y.data;
  if (x[0] >= 0 && !options->no_fallback) assert(!status);
  if (x[0] < 0) assert(status);
  for (int64_t i = 0; !status && i < r->x.shape[0]; i++) {
    int32_t expected = 3 * (3 * x[i] + 1) * 3 + 1;
    assert(y[i] == (state ? state[i] += expected : expected));
  }
  status ? refused++ : answered++;
  free(r->x.data);
  free(r->y.data);
}

static void run_session(inta_model *model) {
  inta_session_options options = random_options();
  inta_session *session;
  inta_error error;
  while (inta_session_create(model, &options, &session, &error)) assert(options.no_fallback);
  int32_t state[LONGEST] = {0};
  for (int run = 0; run < RUNS_PER_SESSION; run++) {
    request r = random_request();
    if (!draw(4)) usleep(100); /* lets a device come back */
    judge(&r, inta_run(session, &r.x, &r.y, &error), &options, state);
  }
  inta_session_destroy(session);
}

static void run_stream(inta_model *model) {
  inta_session_options options = random_options();
  inta_stream *stream;
  inta_error error;
  options.no_fallback = 0;
  assert(!inta_stream_create(model, &options, DEPTH, &stream, &error));
  int32_t state[LONGEST] = {0};
  request queue[DEPTH];
  for (int run = 0; run < RUNS_PER_SESSION + DEPTH; run++) {
    request *r = &queue[run % DEPTH];
    if (run == DEPTH) assert(inta_stream_submit(stream, &r->x, &r->y, &r->event, &error) == INTA_BAD_ARGUMENT);
    if (run >= DEPTH) inta_event_done(r->event);
    if (run >= DEPTH) judge(r, inta_event_wait(r->event, &error), &options, inta_model_has_state(model) ? state : NULL);
    if (run < RUNS_PER_SESSION) {
      *r = random_request();
      assert(!inta_stream_submit(stream, &r->x, &r->y, &r->event, &error));
    }
  }
  inta_stream_destroy(stream);
}

/* Fails each allocation of a load in turn. */
static void starve(const char *path, const inta_model_options *linked) {
  for (int allowed = 0, starved = 1; starved; allowed++) {
    inta_session_options options = random_options();
    inta_model *model = NULL;
    inta_session *session = NULL;
    inta_error error;
    options.no_fallback = 0;
    options.threads = 2;
    options.deadline_us = DEADLINE_US;
    allocations_left = allowed;
    if (inta_model_open(path, linked, &model, &error) || inta_session_create(model, &options, &session, &error))
      assert(error.status == INTA_OUT_OF_MEMORY);
    starved = atomic_exchange(&allocations_left, -1) < 0;
    request r = random_request();
    if (session) {
      judge(&r, inta_run(session, &r.x, &r.y, &error), &options, (int32_t[LONGEST]){0});
    } else {
      free(r.x.data);
      free(r.y.data);
    }
    inta_model_close(model);
    inta_session_destroy(session);
  }
}

int main(int, char **argv) {
  const inta_model_options linked = {ENTRIES, sizeof ENTRIES / sizeof *ENTRIES};
  inta_model *models[3];
  inta_error error;
  for (int i = 0; i < 3; i++) assert(!inta_model_open(argv[2 + i], &linked, &models[i], &error));
  starve(argv[2], &linked);
  for (int round = 0; round * RUNS_PER_SESSION < atoi(argv[1]); round++)
    round % 5 ? run_session(models[round % 3 ? 0 : 2]) : run_stream(models[round % 3]);
  for (int i = 0; i < 3; i++) inta_model_close(models[i]);

  for (int tries = 0; handles && tries < 3000; tries++) usleep(10000);
  assert(!handles && reported);
  for (int call = 0; call < CALLS; call++) assert(faults[call]);
  printf("%u right, %u refused, %u fallbacks, %u submits failed or stalled\n", answered, refused, reported,
         faults[SUBMIT]);
}
