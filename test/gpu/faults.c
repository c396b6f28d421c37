/* Drives the gpu driver against an OpenCL that fails each of its calls in turn, and with damaged blobs.
   Every OpenCL object is an allocation, so the address sanitizer sees any that leaks or is released twice. */
#include <stdlib.h>

#include "../../runtime/drivers/gpu.h"

extern const inta_driver inta_gpu_driver;
static int calls, failing_call;

static int32_t outcome(void) { return ++calls == failing_call ? -5 : 0; }

static cl_object made(int32_t *code) {
  const int32_t result = outcome();
  if (code) *code = result;
  return result ? NULL : malloc(1);
}

static int32_t listed(cl_object *list, uint32_t *count) { return *list = &calls, *count = 1, outcome(); }

typedef cl_object O;
int32_t clGetPlatformIDs(uint32_t most, O *list, uint32_t *count) { return listed(list, count); }
int32_t clGetDeviceIDs(O platform, uint64_t types, uint32_t most, O *list, uint32_t *n) { return listed(list, n); }
int32_t clGetDeviceInfo(O id, uint32_t what, size_t size, char *value) { return *value = 'x', 0; }
O clCreateContext(void *a, uint32_t n, void *b, void *c, void *d, int32_t *code) { return made(code); }
O clCreateCommandQueue(O context, O id, uint64_t flags, int32_t *code) { return made(code); }
O clCreateBuffer(O context, uint64_t flags, size_t size, void *host, int32_t *code) { return made(code); }
O clCreateProgramWithSource(O context, uint32_t n, void *text, void *size, int32_t *code) { return made(code); }
O clCreateProgramWithBinary(void) { return made(NULL); }
O clCreateKernel(O program, const char *name, int32_t *code) { return made(code); }

int32_t clGetProgramInfo(O program, uint32_t what, size_t size, void *value) {
  if (what == CL_PROGRAM_BINARY_SIZES) *(size_t *)value = 4;
  else memcpy(*(void **)value, "code", 4);
  return outcome();
}

int32_t clEnqueueWriteBuffer(O queue, O buffer, uint32_t blocks, size_t offset, size_t size, const void *from) {
  free(memcpy(malloc(size), from, size));
  return outcome();
}

void *clEnqueueMapBuffer(O queue, O buffer, uint32_t blocks, uint64_t flags, size_t offset, size_t size, uint32_t n,
                         void *after, void *event, int32_t *code) {
  return *code = outcome(), buffer;
}

int32_t clEnqueueMarkerWithWaitList(O queue, uint32_t n, void *after, O *event) {
  int32_t code;
  return *event = made(&code), code;
}

#define MAY_FAIL(name) int32_t cl##name(void) { return outcome(); }
#define RELEASES(name) int32_t clRelease##name(O object) { return free(object), 0; }
MAY_FAIL(BuildProgram) MAY_FAIL(GetProgramBuildInfo) MAY_FAIL(SetKernelArg) MAY_FAIL(EnqueueNDRangeKernel)
MAY_FAIL(EnqueueReadBuffer) MAY_FAIL(EnqueueUnmapMemObject) MAY_FAIL(WaitForEvents) MAY_FAIL(Flush) MAY_FAIL(Finish)
RELEASES(Event) RELEASES(Kernel) RELEASES(Program) RELEASES(MemObject) RELEASES(CommandQueue) RELEASES(Context)

static inta_status run_region(void *device, void *program, const inta_buffer *space, inta_error *error) {
  const inta_driver *d = &inta_gpu_driver;
  char host[16] = "";
  inta_buffer lent = {.host = host, .size = sizeof host};
  const int is_lent = !d->import(device, &lent, 1, error);
  const inta_argument arguments[] = {{space, 0, sizeof host}, {is_lent ? &lent : space, 0, sizeof host}};
  const inta_call call = {.program = program, .input_count = 1, .output_count = 1, .arguments = arguments, .space = space};
  void *event;
  const int failed = d->write(device, arguments, host, error) || d->submit(device, &call, &event, error) ||
                     d->wait(device, event, error) || d->read(device, arguments, host, error);
  if (is_lent) d->release(device, &lent);
  return failed ? error->status : INTA_OK;
}

/* Whether it failed. A failure must say why. */
static int run(const inta_blob *blob, const char *cache) {
  const inta_driver *d = &inta_gpu_driver;
  const char *settings[] = {"gpu.library=", cache, NULL}; /* the empty name is this program */
  inta_error error = {0};
  inta_device_info info;
  inta_buffer space = {.size = 64};
  void *device, *program;
  calls = 0;
  if (!d->probe(NULL, settings, &device, &info, &error)) {
    if (!d->allocate(device, &space, &error)) {
      if (!d->load(device, blob, &program, &error)) run_region(device, program, &space, &error), d->unload(device, program);
      d->release(device, &space);
    }
    d->close(device);
  }
  if (error.status && !*error.message) abort();
  return error.status != INTA_OK;
}

int main(void) {
  static uint8_t given[1 << 16];
  const size_t size = fread(given, 1, sizeof given, stdin);
  uint8_t *data = memcpy(malloc(size), given, size), *weights = calloc(1 << 16, 1);
  inta_blob blob = {data, size, weights, 1 << 16};
  int refused_calls = 0, refused_blobs = 0;
  if (run(&blob, "gpu.cache=off")) return 1;
  for (int last = calls + 4; failing_call++ < last;) refused_calls += run(&blob, "gpu.cache=off") + run(&blob, "gpu.cache=.");
  failing_call = 0;
  for (size_t bit = 0; bit < 8 * 256; bit++) {
    data[bit / 8] ^= 1 << bit % 8;
    refused_blobs += run(&blob, "gpu.cache=off");
    data[bit / 8] ^= 1 << bit % 8;
  }
  for (blob.size = 0; blob.size < 64; blob.size++)
    if (!run(&blob, "gpu.cache=off")) return 1;
  printf("%d %d\n", refused_calls, refused_blobs);
  free(data), free(weights);
}
