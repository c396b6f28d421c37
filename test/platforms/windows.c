/* Calls intarsia.dll for what the runner does not use: descriptors, signatures, state, and devices with deadlines.
   usage: windows OFFSET SIZE, of the artifact within app.pack */
#include <fcntl.h>
#include <intarsia_hal.h>
#include <io.h>
#include <stdlib.h>
#include <windows.h>

static inta_error error;
#define CHECK(condition) ((condition) || (printf("Line %d: %s\n", __LINE__, error.message), exit(1), 0))

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info, inta_error *e) {
  return *device = context, INTA_OK;
}

static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *e) { return INTA_OK; }

/* Copies its input, after sleeping for as long as its context says. */
static inta_status submit(void *sleep_ms, const inta_call *call, void **event, inta_error *e) {
  const inta_argument *in = &call->arguments[0], *out = &call->arguments[1];
  Sleep((DWORD)(uintptr_t)sleep_ms);
  memcpy((char *)out->buffer->host + out->offset, (char *)in->buffer->host + in->offset, in->size);
  return INTA_OK;
}

static float square_of_3(uintptr_t sleep_ms, int64_t deadline_us) {
  const inta_driver echo = {INTA_HAL_VERSION, "gpu", (void *)sleep_ms, .probe = probe, .load = load, .submit = submit};
  const inta_session_options options = {.deadline_us = deadline_us, .drivers = (const inta_driver *[]){&echo, NULL}};
  inta_model *model;
  inta_session *session;
  float x = 3, y;
  CHECK(!inta_model_open("device.inta", NULL, &model, &error) && !inta_session_create(model, &options, &session, &error));
  CHECK(!inta_run(session, &(inta_tensor){&x, sizeof x, INTA_FLOAT32, 1, {1}}, &(inta_tensor){&y, sizeof y}, &error));
  inta_session_destroy(session);
  inta_model_close(model);
  return y;
}

static int refuse(void *user, const void *message, size_t size, const uint8_t *signature) { return *(size_t *)user = size, 0; }

int main(int count, char **arguments) {
  const int file = _open("app.pack", _O_RDONLY | _O_BINARY), offset = atoi(arguments[1]), size = atoi(arguments[2]);
  char *whole = malloc(offset + size);
  size_t covered;
  CHECK(_read(file, whole, offset + size) == offset + size);
  CHECK(inta_verify(whole + offset, size, refuse, &covered, &error) == INTA_BAD_SIGNATURE && covered == size - 72);

  inta_model *model;
  inta_session *session;
  uint32_t entry;
  CHECK(inta_model_from_descriptor(file, offset, size + 1, NULL, &model, &error) == INTA_BAD_FILE);
  CHECK(!inta_model_from_descriptor(file, offset, size, NULL, &model, &error) && !_close(file));
  CHECK(!inta_session_create(model, NULL, &session, &error) && !inta_model_find_entry(model, "decode", &entry, &error));
  int64_t ids[3] = {1, 2, 3};
  float y[3 * 16];
  CHECK(!inta_run_entry(session, entry, &(inta_tensor){ids, sizeof ids, INTA_INT64, 2, {1, 3}}, &(inta_tensor){y, sizeof y}, &error));
  CHECK(inta_session_position(session) == 3 && !inta_session_rewind(session, 1, &error) && inta_session_position(session) == 1);

  CHECK(square_of_3(20, 60000000) == 3); /* The device answered. */
  CHECK(square_of_3(1500, 10000) == 9);  /* It was late, and the CPU took over. */
  return puts(inta_model_metadata(model, "version")), 0;
}
