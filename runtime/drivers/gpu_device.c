/* Finds OpenCL, and a device in it. */
#include "gpu.h"
#include "libraries.h"

enum { MOST = 16 }; /* platforms, and devices in each */

static const char *const LIBRARIES[] = {
#ifdef _WIN32
    "OpenCL.dll",
#endif
    "libOpenCL.so.1",
    "libOpenCL.so", /* Android */
    "libGLES_mali.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
};

inta_status gpu_failed(inta_error *error, const char *action, int32_t code) {
  return inta_fail(error, INTA_DEVICE_FAILED, "OpenCL could not %s (error %d)", action, (int)code);
}

/* The library stays loaded, because drivers leave threads running in it. */
static inta_status bind(gpu_device *gpu, const char *named, inta_error *error) {
  void *library = named ? dlopen(named, RTLD_NOW) : NULL;
  for (size_t i = 0; !named && !library && i < sizeof LIBRARIES / sizeof *LIBRARIES; i++)
    library = dlopen(LIBRARIES[i], RTLD_NOW);
  if (!library)
    return inta_fail(error, INTA_DEVICE_LOST, "%s cannot be loaded; install an OpenCL driver, or set gpu.library",
                     named ? named : *LIBRARIES);
#define CL_BIND(result, name, ...)                                         \
  if (!(gpu->name = (result (*)(__VA_ARGS__))dlsym(library, "cl" #name))) \
    return inta_fail(error, INTA_DEVICE_LOST, "the OpenCL library is older than 1.2: it lacks cl%s", #name);
  CL_FUNCTIONS(CL_BIND)
  return INTA_OK;
}

static void describe(const gpu_device *gpu, uint32_t what, char *text, size_t size) {
  char whole[1024] = "";
  gpu->GetDeviceInfo(gpu->id, what, sizeof whole - 1, whole, NULL);
  snprintf(text, size, "%.*s", (int)size - 1, whole);
}

/* Takes the first device of these types that has `wanted` in its name. */
static int find(gpu_device *gpu, uint64_t types, const char *wanted) {
  cl_object platforms[MOST], devices[MOST];
  uint32_t platform_count = 0, count;
  if (gpu->GetPlatformIDs(MOST, platforms, &platform_count)) return 0;
  for (uint32_t p = 0; p < platform_count && p < MOST; p++) {
    if (gpu->GetDeviceIDs(platforms[p], types, MOST, devices, &count)) continue;
    for (uint32_t d = 0; d < count && d < MOST; d++) {
      gpu->id = devices[d];
      describe(gpu, CL_DEVICE_NAME, gpu->info.name, sizeof gpu->info.name);
      if (!wanted || strstr(gpu->info.name, wanted)) return 1;
    }
  }
  return 0;
}

inta_status gpu_open(gpu_device *gpu, const char *const *settings, inta_error *error) {
  const char *wanted = inta_setting(settings, "gpu.device"), *zero_copy = inta_setting(settings, "gpu.zero_copy");
  if (bind(gpu, inta_setting(settings, "gpu.library"), error)) return error->status;
  if (!find(gpu, CL_DEVICE_TYPE_GPU, wanted) && !find(gpu, CL_DEVICE_TYPE_ANY, wanted))
    return wanted ? inta_fail(error, INTA_DEVICE_LOST, "no OpenCL device has '%s' in its name", wanted)
                  : inta_fail(error, INTA_DEVICE_LOST, "OpenCL has no platform with a device; install the GPU's driver");
  describe(gpu, CL_DRIVER_VERSION, gpu->info.version, sizeof gpu->info.version);
  if (!zero_copy || strcmp(zero_copy, "off"))
    gpu->GetDeviceInfo(gpu->id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof gpu->shares_memory, &gpu->shares_memory, NULL);
  gpu_choose_cache(gpu, settings);

  int32_t code;
  if ((gpu->context = gpu->CreateContext(NULL, 1, &gpu->id, NULL, NULL, &code)))
    gpu->queue = gpu->CreateCommandQueue(gpu->context, gpu->id, 0, &code);
  if (gpu->queue) return INTA_OK;
  return inta_fail(error, INTA_DEVICE_LOST, "OpenCL could not open %s (error %d)", gpu->info.name, (int)code);
}

void gpu_close(gpu_device *gpu) {
  if (gpu->queue) gpu->ReleaseCommandQueue(gpu->queue);
  if (gpu->context) gpu->ReleaseContext(gpu->context);
}
