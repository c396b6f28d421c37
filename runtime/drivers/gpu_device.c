/* Finds OpenCL, and a device in it. */
#include "gpu.h"
#include "libraries.h"

enum { MOST = 16, LONGEST_TEXT = 1024 }; /* MOST limits the platforms, and the devices in each. */

static const char *const LIBRARIES[] = {
#ifdef _WIN32
    "OpenCL.dll",
#endif
    "libOpenCL.so.1", "libOpenCL-pixel.so", /* The next three are Android's. */
    "libOpenCL.so",   "libGLES_mali.so",    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
};

/* These are the names of the codes from -1 down to -19, and from -30 down to -68. */
static const char ERRORS[] =
    "DEVICE_NOT_FOUND DEVICE_NOT_AVAILABLE COMPILER_NOT_AVAILABLE MEM_OBJECT_ALLOCATION_FAILURE OUT_OF_RESOURCES "
    "OUT_OF_HOST_MEMORY PROFILING_INFO_NOT_AVAILABLE MEM_COPY_OVERLAP IMAGE_FORMAT_MISMATCH IMAGE_FORMAT_NOT_SUPPORTED "
    "BUILD_PROGRAM_FAILURE MAP_FAILURE MISALIGNED_SUB_BUFFER_OFFSET EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST "
    "COMPILE_PROGRAM_FAILURE LINKER_NOT_AVAILABLE LINK_PROGRAM_FAILURE DEVICE_PARTITION_FAILED "
    "KERNEL_ARG_INFO_NOT_AVAILABLE ";
static const char INVALID_THINGS[] =
    "VALUE DEVICE_TYPE PLATFORM DEVICE CONTEXT QUEUE_PROPERTIES COMMAND_QUEUE HOST_PTR MEM_OBJECT "
    "IMAGE_FORMAT_DESCRIPTOR IMAGE_SIZE SAMPLER BINARY BUILD_OPTIONS PROGRAM PROGRAM_EXECUTABLE KERNEL_NAME "
    "KERNEL_DEFINITION KERNEL ARG_INDEX ARG_VALUE ARG_SIZE KERNEL_ARGS WORK_DIMENSION WORK_GROUP_SIZE WORK_ITEM_SIZE "
    "GLOBAL_OFFSET EVENT_WAIT_LIST EVENT OPERATION GL_OBJECT BUFFER_SIZE MIP_LEVEL GLOBAL_WORK_SIZE PROPERTY "
    "IMAGE_DESCRIPTOR COMPILER_OPTIONS LINKER_OPTIONS DEVICE_PARTITION_COUNT ";

inta_status cl_failed(inta_error *error, const char *action, int32_t code) {
  const int is_invalid = code <= -30;
  const char *name = code >= 0 ? "" : is_invalid ? INVALID_THINGS : ERRORS;
  for (int32_t at = is_invalid ? -30 : -1; *name && at > code; at--) name = strchr(name, ' ') + 1;
  if (!*name) return inta_fail(error, INTA_DEVICE_FAILED, "OpenCL could not %s (error %d)", action, (int)code);
  return inta_fail(error, INTA_DEVICE_FAILED, "OpenCL could not %s (CL_%s%.*s)", action, is_invalid ? "INVALID_" : "",
                   (int)strcspn(name, " "), name);
}

static void *open_library(const char *named, inta_error *error) {
  char why[256];
  void *library =
      open_first(named ? &named : LIBRARIES, named ? 1 : sizeof LIBRARIES / sizeof *LIBRARIES, why, sizeof why);
  if (library) return library;
#ifdef __ANDROID__
  const char *remedy = "name it with <uses-native-library> in the application's manifest";
#else
  const char *remedy = "install an OpenCL driver";
#endif
  inta_fail(error, INTA_DEVICE_LOST, "OpenCL cannot be loaded (%s); %s, or set gpu.library", why, remedy);
  return NULL;
}

/* The library stays loaded, because drivers leave threads running in it. A Pixel's library must be enabled first, and
   has its own function for looking up the others. */
static inta_status bind(cl_device *cl, const char *named, inta_error *error) {
  void *library = open_library(named, error);
  if (!library) return error->status;
  void (*enable)(void) = (void (*)(void))dlsym(library, "enableOpenCL");
  void *(*find)(const char *) = (void *(*)(const char *))dlsym(library, "loadOpenCLPointer");
  if (enable) enable();
#define CL_BIND(result, name, ...)                                                                   \
  if (!(cl->name = (result (*)(__VA_ARGS__))(find ? find("cl" #name) : dlsym(library, "cl" #name)))) \
    return inta_fail(error, INTA_DEVICE_LOST, "the OpenCL library is older than 1.2: it lacks cl%s", #name);
  CL_FUNCTIONS(CL_BIND)
  return INTA_OK;
}

static const char *describe(const cl_device *cl, uint32_t what, char text[LONGEST_TEXT]) {
  memset(text, 0, LONGEST_TEXT);
  cl->GetDeviceInfo(cl->id, what, LONGEST_TEXT - 1, text, NULL);
  return text;
}

/* Takes the first device of these types that has `wanted` in its name. */
static int find(cl_device *cl, uint64_t types, const char *wanted) {
  cl_object platforms[MOST], devices[MOST];
  uint32_t platform_count = 0, count;
  char name[LONGEST_TEXT];
  if (cl->GetPlatformIDs(MOST, platforms, &platform_count)) return 0;
  for (uint32_t p = 0; p < platform_count && p < MOST; p++) {
    if (cl->GetDeviceIDs(platforms[p], types, MOST, devices, &count)) continue;
    for (uint32_t d = 0; d < count && d < MOST; d++) {
      cl->id = devices[d];
      if (!wanted || strstr(describe(cl, CL_DEVICE_NAME, name), wanted)) return 1;
    }
  }
  return 0;
}

/* A Mali's driver version names only the OpenCL version. The driver's release is at the end of the device's version, as
 * in "OpenCL 3.0 v1.r32p1-01eac0". */
static void identify(cl_device *cl, const char *const *settings, inta_device_info *info) {
  char name[LONGEST_TEXT], driver[LONGEST_TEXT], device[LONGEST_TEXT];
  snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, describe(cl, CL_DEVICE_NAME, name));
  const char *release = strstr(describe(cl, CL_DEVICE_VERSION, device), " v1.r");
  describe(cl, CL_DRIVER_VERSION, driver);
  if (snprintf(info->version, sizeof info->version, "%s%s", driver, release ? release : "") < 0) *info->version = 0;
  cl_choose_cache(cl, settings, (const char *const[]){name, driver, device});
}

static int32_t read_limits(cl_device *cl) {
  size_t group = 0;
  int32_t code = cl->GetDeviceInfo(cl->id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof group, &group, NULL);
  if (!code)
    code = cl->GetDeviceInfo(cl->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(uint64_t), &cl->gpu.max_buffer, NULL);
  if (!code) code = cl->GetDeviceInfo(cl->id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof cl->max_local, &cl->max_local, NULL);
  cl->gpu.max_group = group < UINT32_MAX ? (uint32_t)group : UINT32_MAX;
  return code;
}

inta_status cl_open(cl_device *cl, const char *const *settings, inta_device_info *info, inta_error *error) {
  const char *wanted = inta_setting(settings, "gpu.device"), *zero_copy = inta_setting(settings, "gpu.zero_copy");
  if (bind(cl, inta_setting(settings, "gpu.library"), error)) return error->status;
  if (!find(cl, CL_DEVICE_TYPE_GPU, wanted) && !find(cl, CL_DEVICE_TYPE_ANY, wanted))
    return wanted
               ? inta_fail(error, INTA_DEVICE_LOST, "no OpenCL device has '%s' in its name", wanted)
               : inta_fail(error, INTA_DEVICE_LOST, "OpenCL has no platform with a device; install the GPU's driver");
  identify(cl, settings, info);
  if (!zero_copy || strcmp(zero_copy, "off"))
    cl->GetDeviceInfo(cl->id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof cl->maps, &cl->maps, NULL);

  int32_t code = read_limits(cl);
  if (!code && (cl->context = cl->CreateContext(NULL, 1, &cl->id, NULL, NULL, &code)))
    cl->queue = cl->CreateCommandQueue(cl->context, cl->id, 0, &code);
  return cl->queue ? INTA_OK : (cl_failed(error, "open the device", code), error->status = INTA_DEVICE_LOST);
}

void cl_close(gpu_device *gpu) {
  const cl_device *cl = (cl_device *)gpu;
  if (cl->queue) cl->Finish(cl->queue), cl->ReleaseCommandQueue(cl->queue);
  if (cl->context) cl->ReleaseContext(cl->context);
}
