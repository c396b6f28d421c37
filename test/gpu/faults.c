/* Drives a GPU driver against an OpenCL, or a WebGPU, that fails each of its calls in turn, and with damaged blobs.
   Every object is an allocation, so the address sanitizer sees any that leaks or is released twice. */
#include <stdlib.h>

#include "../../runtime/drivers/gpu.h"
#include "../../runtime/drivers/webgpu.h"

extern const inta_driver inta_gpu_driver, inta_webgpu_driver;
static const inta_driver *d;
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
int32_t clGetDeviceInfo(O id, uint32_t what, size_t size, char *value) {
  memset(value, 0, size);
  return value[size == 8 ? 2 : 0] = 'x', 0;
}
int32_t clGetKernelWorkGroupInfo(O kernel, O id, uint32_t what, size_t size, size_t *value) { return *value = 256, outcome(); }
O clCreateContext(void *a, uint32_t n, void *b, void *c, void *d, int32_t *code) { return made(code); }
O clCreateCommandQueue(O context, O id, uint64_t flags, int32_t *code) { return made(code); }
O clCreateBuffer(O context, uint64_t flags, size_t size, void *host, int32_t *code) {
  return (*code = outcome()) ? NULL : calloc(size, 1);
}
O clCreateProgramWithSource(O context, uint32_t n, void *text, void *size, int32_t *code) { return made(code); }
O clCreateProgramWithBinary(void) { return made(NULL); }
O clCreateKernel(O program, const char *name, int32_t *code) { return made(code); }

int32_t clGetProgramInfo(O program, uint32_t what, size_t size, void *value) {
  if (what == CL_PROGRAM_BINARY_SIZES) *(size_t *)value = 4;
  else memcpy(*(void **)value, "code", 4);
  return outcome();
}

int32_t clEnqueueWriteBuffer(O queue, O buffer, uint32_t blocks, size_t offset, size_t size, const void *from) {
  memcpy((char *)buffer + offset, from, size);
  return outcome();
}

void *clEnqueueMapBuffer(O queue, O buffer, uint32_t blocks, uint64_t flags, size_t offset, size_t size, uint32_t n,
                         void *after, void *event, int32_t *code) {
  return *code = outcome(), (char *)buffer + offset;
}

int32_t clEnqueueMarkerWithWaitList(O queue, uint32_t n, void *after, O *event) {
  int32_t code;
  return *event = made(&code), code;
}

#define MAY_FAIL(name) int32_t cl##name(void) { return outcome(); }
#define RELEASES(name) int32_t clRelease##name(O object) { return free(object), 0; }
MAY_FAIL(BuildProgram) MAY_FAIL(GetProgramBuildInfo) MAY_FAIL(SetKernelArg) MAY_FAIL(EnqueueNDRangeKernel)
MAY_FAIL(EnqueueReadBuffer) MAY_FAIL(EnqueueUnmapMemObject) MAY_FAIL(WaitForEvents) MAY_FAIL(Finish)
RELEASES(Event) RELEASES(Kernel) RELEASES(Program) RELEASES(MemObject) RELEASES(CommandQueue) RELEASES(Context)

/* WebGPU reports a failure to a callback, and still gives an object. */
static wg_device_descriptor given;
static const wg_text BROKEN = {"it broke", 8};

static void may_fail(void) {
  if (outcome()) ((void (*)(O, uint32_t, wg_text, O, O))given.on_error.function)(NULL, 2, BROKEN, given.on_error.first, NULL);
}

static wg_future answer(wg_callback to) {
  const O object = made(NULL);
  ((void (*)(uint32_t, O, wg_text, O, O))to.function)(object ? WG_SUCCESS : 3, object, BROKEN, to.first, NULL);
  return (wg_future){0};
}

O wgpuCreateInstance(void) { return made(NULL); }
wg_future wgpuInstanceRequestAdapter(O instance, O options, wg_callback to) { return answer(to); }
wg_future wgpuAdapterRequestDevice(O adapter, wg_device_descriptor *wanted, wg_callback to) { return given = *wanted, answer(to); }
/* Both devices allow buffers of about 8 MB. Without a limit, a flipped bit of a size would have gigabytes copied. */
uint32_t wgpuAdapterGetLimits(O adapter, wg_limits *most) {
  return memset(most, 1, sizeof *most), most->buffer = 8 << 20, !outcome();
}
O wgpuDeviceCreateBuffer(O device, wg_buffer_descriptor *wanted) { return may_fail(), calloc(wanted->size, 1); }
void wgpuQueueWriteBuffer(O queue, char *buffer, uint64_t at, O data, size_t size) { memcpy(buffer + at, data, size), may_fail(); }
O wgpuBufferGetConstMappedRange(O buffer) { return outcome() ? NULL : buffer; }

wg_future wgpuBufferMapAsync(O buffer, uint64_t mode, size_t offset, size_t size, wg_callback to) {
  ((void (*)(uint32_t, wg_text, O, O))to.function)(outcome() ? 3 : WG_SUCCESS, BROKEN, to.first, NULL);
  return (wg_future){0};
}

#define MAKES(name) O wgpu##name(void) { return may_fail(), malloc(1); }
#define DOES(name) void wgpu##name(void) { may_fail(); }
#define IDLES(name) uint32_t wgpu##name(void) { return 0; }
#define FREES(name) void wgpu##name##Release(O object) { free(object); }
MAKES(DeviceGetQueue) MAKES(DeviceCreateShaderModule) MAKES(DeviceCreateComputePipeline) MAKES(DeviceCreateBindGroup)
MAKES(DeviceCreateCommandEncoder) MAKES(ComputePipelineGetBindGroupLayout) MAKES(CommandEncoderBeginComputePass)
MAKES(CommandEncoderFinish) DOES(CommandEncoderCopyBufferToBuffer) DOES(ComputePassEncoderSetPipeline) DOES(QueueSubmit)
DOES(ComputePassEncoderSetBindGroup) DOES(ComputePassEncoderDispatchWorkgroups) DOES(ComputePassEncoderEnd)
IDLES(InstanceProcessEvents) IDLES(AdapterGetInfo) IDLES(AdapterInfoFreeMembers) IDLES(AdapterHasFeature) IDLES(BufferUnmap)
FREES(Buffer) FREES(BindGroup) FREES(BindGroupLayout) FREES(CommandBuffer) FREES(CommandEncoder) FREES(ComputePassEncoder)
FREES(ComputePipeline) FREES(ShaderModule) FREES(Queue) FREES(Device) FREES(Adapter) FREES(Instance)

/* The region takes a cache, indices and rows, and appends the rows to the cache. */
static inta_status run_region(void *device, void *program, const inta_buffer *space, inta_error *error) {
  char cache[128] = "", host[30] = "";
  uint64_t copied = 0;
  const inta_argument arguments[] = {{space, 0, 128}, {space, 0, 8}, {space, 64, 30}, {space, 0, 128}, {space, 0, 30}};
  const inta_home homes[] = {{cache, 4, 0}, {host, 0, 0}, {host, 0, 0}, {cache, 4, 1}, {host, 0, 0}};
  const inta_call call = {.program = program, .input_count = 3, .output_count = 2, .dim_count = 1, .dims = (int64_t[]){1},
                          .arguments = arguments, .space = space, .homes = homes, .bytes_copied = &copied};
  return d->submit(device, &call, NULL, error);
}

/* Whether it failed. A failure must say why. */
static int run(const inta_blob *blob, const char *cache) {
  const char *settings[] = {"gpu.library=", "webgpu.library=", cache, NULL}; /* the empty name is this program */
  inta_error error = {0};
  inta_device_info info;
  inta_buffer space = {.size = 128};
  void *device, *program;
  calls = 0;
  if (!d->probe(NULL, settings, &device, &info, &error)) {
    if (!d->allocate(device, &space, &error)) {
      if (!d->load(device, blob, &program, &error)) run_region(device, program, &space, &error), d->unload(device, program);
    }
    d->close(device);
  }
  if (error.status && !*error.message) abort();
  return error.status != INTA_OK;
}

int main(void) {
  static uint8_t text[1 << 16];
  const size_t size = fread(text, 1, sizeof text, stdin);
  uint8_t *data = memcpy(malloc(size), text, size), *weights = calloc(1 << 16, 1);
  d = memcmp(data, "INCL", 4) ? &inta_webgpu_driver : &inta_gpu_driver;
  inta_blob blob = {data, size, weights, 1 << 16};
  int refused_calls = 0, refused_blobs = 0;
  if (run(&blob, "gpu.cache=off")) return 1;
  for (int last = calls + 4; failing_call++ < last;) refused_calls += run(&blob, "gpu.cache=off") + run(&blob, "gpu.cache=.");
  failing_call = 0;
  for (size_t bit = 0; bit < 8 * (size - ((gpu_header *)text)->text_bytes); bit++) {
    data[bit / 8] ^= 1 << bit % 8;
    refused_blobs += run(&blob, "gpu.cache=off");
    data[bit / 8] ^= 1 << bit % 8;
  }
  for (blob.size = 0; blob.size < 64; blob.size++)
    if (!run(&blob, "gpu.cache=off")) return 1;
  printf("%d %d\n", refused_calls, refused_blobs);
  free(data), free(weights);
}
