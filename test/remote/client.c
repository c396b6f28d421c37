/* Two calls through the remote driver, on tensors that the address sanitizer guards to the byte.
   usage: client BLOB remote.url=URL INPUT_SIZE OUTPUT_SIZE...
   Exits with 0 if the answers were taken, and with 3 if they were refused. */
#include "../../runtime/drivers/remote.c"
#include "../../runtime/drivers/remote_curl.c"

/* libcurl 7.81 raises SIGPIPE when a TLS server dies. These two do so at every call, with any release. */
static int (*real_perform)(void *);
static void (*real_cleanup)(void *);
static int perform_and_raise(void *handle) { return raise(SIGPIPE), real_perform(handle); }
static void cleanup_and_raise(void *handle) { raise(SIGPIPE), real_cleanup(handle); }

int main(int count, char **arguments) {
  static uint8_t data[4096];
  FILE *file = fopen(arguments[1], "rb");
  const inta_blob blob = {.data = data, .size = fread(data, 1, sizeof data, file)};
  fclose(file);

  const int tensors = count - 3;
  inta_buffer buffers[8];
  inta_argument placed[8];
  for (int i = 0; i < tensors; i++) {
    size_t size = strtoul(arguments[3 + i], NULL, 10);
    buffers[i] = (inta_buffer){.host = calloc(size, 1), .size = size};
    placed[i] = (inta_argument){&buffers[i], 0, size};
  }

  const inta_driver *driver = &inta_remote_driver;
  const char *settings[] = {arguments[2], NULL};
  inta_call call = {.input_count = 1, .output_count = tensors - 1, .arguments = placed};
  inta_device_info info;
  inta_error error;
  void *device, *event;
  if (driver->probe(NULL, settings, &device, &info, &error) || driver->load(device, &blob, &call.program, &error))
    return puts(error.message), 2;
  real_perform = curl.easy_perform, curl.easy_perform = perform_and_raise;
  real_cleanup = curl.easy_cleanup, curl.easy_cleanup = cleanup_and_raise;
  bool refused = false;
  for (int i = 0; i < 2; i++) refused |= driver->submit(device, &call, &event, &error) != INTA_OK;
  driver->unload(device, call.program);
  driver->close(device);
  for (int i = 0; i < tensors; i++) free(buffers[i].host);
  return refused ? 3 : 0;
}
