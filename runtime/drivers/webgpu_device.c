/* Finds an implementation of webgpu.h, and a device in it. */
#include "libraries.h"
#include "webgpu.h"

#if defined(_WIN32)
static const char *const LIBRARIES[] = {"wgpu_native.dll", "webgpu_dawn.dll"};
#elif defined(__APPLE__)
static const char *const LIBRARIES[] = {"libwgpu_native.dylib", "libwebgpu_dawn.dylib"};
#else
static const char *const LIBRARIES[] = {"libwgpu_native.so", "libwebgpu_dawn.so"};
#endif

#ifdef _WIN32
#define nap() Sleep(0)
#else
#include <unistd.h>
#define nap() usleep(50)
#endif

enum { OLDEST_WGPU = 29 }; /* The header's structures have changed since the releases before it. */

/* Appends a text on one line, since a compiler's messages have many. */
static void append(char *line, size_t size, wg_text text) {
  size_t used = strlen(line);
  for (size_t i = 0; text.data && i < text.length && text.data[i] && used + 1 < size; i++) {
    const char next = (unsigned char)text.data[i] <= ' ' ? ' ' : text.data[i];
    if (next != ' ' || (used && line[used - 1] != ' ')) line[used++] = next;
  }
  line[used - (used && line[used - 1] == ' ')] = 0;
}

static void on_object(uint32_t status, wg_object object, wg_text message, wg_answer *answer, void *unused) {
  (void)unused;
  if (answer->is_done) return;
  *answer = (wg_answer){.status = status, .object = object};
  append(answer->message, sizeof answer->message, message);
  answer->is_done = 1;
}

static void on_status(uint32_t status, wg_text message, wg_answer *answer, void *unused) {
  on_object(status, NULL, message, answer, unused);
}

static void on_event(const wg_object *device, uint32_t kind, wg_text message, wg_answer *answer, void *unused) {
  (void)device;
  on_object(kind, NULL, message, answer, unused);
}

#define CALLBACK_TO(answer, function) \
  (wg_callback) { NULL, WG_ON_PROCESS_EVENTS, (void (*)(void))(function), answer, NULL }

/* Waits for the callback that was given `wg->answer`. WebGPU calls it even if the device is lost. */
static int succeeds(wg_device *wg) {
  while (!wg->answer.is_done && !wg->loss.is_done) {
    if (wg->DevicePoll && wg->device)
      wg->DevicePoll(wg->device, 1, NULL);
    else
      wg->InstanceProcessEvents(wg->instance);
    if (!wg->answer.is_done) nap();
  }
  const int succeeded = wg->answer.is_done && wg->answer.status == WG_SUCCESS;
  wg->answer.is_done = 0;
  return succeeded;
}

inta_status wg_check(wg_device *wg, const char *action, inta_error *error) {
  /* wgpu tells of a loss first as an error in whatever is called next. */
  if (wg->problem.is_done && strstr(wg->problem.message, "device is lost")) wg->loss = wg->problem;
  if (wg->loss.is_done) return inta_fail(error, INTA_DEVICE_LOST, "the WebGPU device was lost: %s", wg->loss.message);
  if (!wg->problem.is_done) return INTA_OK;
  wg->problem.is_done = 0;
  return inta_fail(error, INTA_DEVICE_FAILED, "WebGPU could not %s: %s", action, wg->problem.message);
}

inta_status wg_map(wg_device *wg, wg_object buffer, size_t size, inta_error *error) {
  wg->BufferMapAsync(buffer, WG_MAP_READ, 0, size, CALLBACK_TO(&wg->answer, on_status));
  if (succeeds(wg)) return INTA_OK;
  const char *why = (wg->loss.is_done ? &wg->loss : &wg->answer)->message;
  return inta_fail(error, INTA_DEVICE_LOST, "the WebGPU device was lost: %s", why);
}

/* The library stays loaded, because drivers leave threads running in it. */
static inta_status bind_library(wg_device *wg, const char *named, inta_error *error) {
  char why[256];
  void *library = named ? open_first(&named, 1, why, sizeof why) : open_first(LIBRARIES, 2, why, sizeof why);
  if (!library)
    return inta_fail(error, INTA_DEVICE_LOST,
                     "WebGPU cannot be loaded (%s); install wgpu-native or `intarsia[webgpu]`, or set webgpu.library",
                     why);
  uint32_t (*version)(void) = (uint32_t (*)(void))dlsym(library, "wgpuGetVersion");
  if (version && version() && version() >> 24 < OLDEST_WGPU)
    return inta_fail(error, INTA_DEVICE_LOST, "wgpu-native %u is too old; install %d or later",
                     (unsigned)version() >> 24, OLDEST_WGPU);
#define WG_BIND(result, name, ...)                                         \
  if (!(wg->name = (result (*)(__VA_ARGS__))dlsym(library, "wgpu" #name))) \
    return inta_fail(error, INTA_DEVICE_LOST, "the WebGPU library lacks wgpu%s", #name);
  WG_FUNCTIONS(WG_BIND)
  wg->DevicePoll = (uint32_t (*)(wg_object, uint32_t, const void *))dlsym(library, "wgpuDevicePoll");
  return INTA_OK;
}

static inta_status find_adapter(wg_device *wg, const char *power, inta_device_info *info, inta_error *error) {
  const int is_low = power && !strcmp(power, "low");
  if (power && !is_low && strcmp(power, "high"))
    return inta_fail(error, INTA_DEVICE_LOST, "webgpu.power cannot be '%s'; give low or high", power);
  if (!(wg->instance = wg->CreateInstance(NULL))) return inta_fail(error, INTA_DEVICE_LOST, "WebGPU did not start");
  const wg_adapter_options options = {.power = is_low ? WG_LOW_POWER : WG_HIGH_PERFORMANCE};
  wg->InstanceRequestAdapter(wg->instance, &options, CALLBACK_TO(&wg->answer, on_object));
  if (!succeeds(wg))
    return inta_fail(error, INTA_DEVICE_LOST, "WebGPU has no adapter; install the GPU's driver (%s)",
                     wg->answer.message);
  wg_adapter_info about = {0};
  *info = (inta_device_info){0};
  if (wg->AdapterGetInfo(wg->adapter = wg->answer.object, &about) == WG_SUCCESS) {
    append(info->name, sizeof info->name, about.device);
    append(info->version, sizeof info->version, about.description);
    wg->AdapterInfoFreeMembers(about);
  }
  return INTA_OK;
}

/* Kernels keep within the default limits. Only tensors may outgrow them, so the largest buffers are asked for. */
static inta_status open_device(wg_device *wg, inta_error *error) {
  wg_limits most = {0}, asked;
  if (wg->AdapterGetLimits(wg->adapter, &most) != WG_SUCCESS)
    return inta_fail(error, INTA_DEVICE_LOST, "WebGPU could not tell the adapter's limits");
  memset(&asked, 0xff, sizeof asked); /* This leaves a limit at its default. */
  asked.next = NULL, asked.buffer = most.buffer, asked.storage_binding = most.storage_binding;
  wg->gpu.max_buffer = most.buffer < most.storage_binding ? most.buffer : most.storage_binding;
  wg->gpu.max_group = most.group_items;
  const uint32_t f16 = WG_SHADER_F16;
  const wg_device_descriptor descriptor = {
      .feature_count = wg->AdapterHasFeature(wg->adapter, f16) != 0,
      .features = &f16,
      .limits = &asked,
      .on_loss = CALLBACK_TO(&wg->loss, on_event),
      .on_error = {NULL, (void (*)(void))on_event, &wg->problem, NULL},
  };
  wg->AdapterRequestDevice(wg->adapter, &descriptor, CALLBACK_TO(&wg->answer, on_object));
  if (!succeeds(wg))
    return inta_fail(error, INTA_DEVICE_LOST, "WebGPU could not open the device: %s", wg->answer.message);
  wg->queue = wg->DeviceGetQueue(wg->device = wg->answer.object);
  return INTA_OK;
}

inta_status wg_open(wg_device *wg, const char *const *settings, inta_device_info *info, inta_error *error) {
  if (bind_library(wg, inta_setting(settings, "webgpu.library"), error) ||
      find_adapter(wg, inta_setting(settings, "webgpu.power"), info, error))
    return error->status;
  return open_device(wg, error);
}

void wg_close(gpu_device *gpu) {
  const wg_device *wg = (wg_device *)gpu;
  if (wg->downloads.handle) wg->BufferRelease(wg->downloads.handle);
  if (wg->queue) wg->QueueRelease(wg->queue);
  if (wg->device) wg->DeviceRelease(wg->device);
  if (wg->adapter) wg->AdapterRelease(wg->adapter);
  if (wg->instance) wg->InstanceRelease(wg->instance);
}
