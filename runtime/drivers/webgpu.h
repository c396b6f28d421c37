/* Declares the part of webgpu.h that the driver uses. The library is found at run time, so no build needs it. */
#ifndef INTARSIA_WEBGPU_H
#define INTARSIA_WEBGPU_H

#include "any_gpu.h"

typedef void *wg_object;
typedef struct {
  uint64_t id;
} wg_future;

enum {
  WG_SUCCESS = 1,
  WG_ON_PROCESS_EVENTS = 2,
  WG_LOW_POWER = 1,
  WG_HIGH_PERFORMANCE = 2,
  WG_SHADER_SOURCE_WGSL = 2,
  WG_SHADER_F16 = 0xb,
  WG_MAP_READ = 1,
  WG_COPY_SOURCE = 4,
  WG_COPY_TARGET = 8,
  WG_UNIFORM = 0x40,
  WG_STORAGE = 0x80,
};

typedef struct {
  const char *data;
  size_t length; /* SIZE_MAX if it ends with a zero */
} wg_text;

typedef struct {
  void *next;
  uint32_t mode;
  void (*function)(void);
  void *first, *second;
} wg_callback;

typedef struct {
  void *next;
  uint32_t feature_level, power, force_fallback, backend;
  wg_object surface;
} wg_adapter_options;

typedef struct {
  void *next;
  wg_text vendor, architecture, device, description;
  uint32_t backend, type, vendor_id, device_id, subgroup_sizes[2];
} wg_adapter_info;

typedef struct {
  void *next;
  uint32_t of_textures_and_bindings[14];
  uint64_t uniform_binding, storage_binding;
  uint32_t alignments[2], vertex_buffers;
  uint64_t buffer;
  uint32_t of_drawing[5], local_bytes, group_items, group_sides[3], groups, immediate_bytes;
} wg_limits;

typedef struct {
  void *next;
  wg_text label;
  size_t feature_count;
  const uint32_t *features;
  const wg_limits *limits;
  struct {
    void *next;
    wg_text label;
  } queue;
  wg_callback on_loss;
  struct {
    void *next;
    void (*function)(void);
    void *first, *second;
  } on_error;
} wg_device_descriptor;

typedef struct {
  void *next;
  wg_text label;
  uint64_t usage, size;
  uint32_t is_mapped;
} wg_buffer_descriptor;

typedef struct {
  struct {
    void *next;
    uint32_t type;
  } chain;
  wg_text code;
} wg_source;

typedef struct {
  const wg_source *source;
  wg_text label;
} wg_module_descriptor;

typedef struct {
  void *next;
  wg_text label;
  wg_object layout;
  struct {
    void *next;
    wg_object module;
    wg_text entry;
    size_t constant_count;
    void *constants;
  } compute;
} wg_pipeline_descriptor;

typedef struct {
  void *next;
  uint32_t binding;
  wg_object buffer;
  uint64_t offset, size;
  wg_object sampler, texture;
} wg_binding;

typedef struct {
  void *next;
  wg_text label;
  wg_object layout;
  size_t count;
  const wg_binding *bindings;
} wg_bindings_descriptor;

/* Lists each function's result, name and parameters. */
#define WG_FUNCTIONS(F)                                                                                  \
  F(wg_object, CreateInstance, const void *)                                                             \
  F(wg_future, InstanceRequestAdapter, wg_object, const wg_adapter_options *, wg_callback)               \
  F(void, InstanceProcessEvents, wg_object)                                                              \
  F(uint32_t, AdapterGetInfo, wg_object, wg_adapter_info *)                                              \
  F(void, AdapterInfoFreeMembers, wg_adapter_info)                                                       \
  F(uint32_t, AdapterGetLimits, wg_object, wg_limits *)                                                  \
  F(uint32_t, AdapterHasFeature, wg_object, uint32_t)                                                    \
  F(wg_future, AdapterRequestDevice, wg_object, const wg_device_descriptor *, wg_callback)               \
  F(wg_object, DeviceGetQueue, wg_object)                                                                \
  F(wg_object, DeviceCreateBuffer, wg_object, const wg_buffer_descriptor *)                              \
  F(wg_object, DeviceCreateShaderModule, wg_object, const wg_module_descriptor *)                        \
  F(wg_object, DeviceCreateComputePipeline, wg_object, const wg_pipeline_descriptor *)                   \
  F(wg_object, DeviceCreateBindGroup, wg_object, const wg_bindings_descriptor *)                         \
  F(wg_object, DeviceCreateCommandEncoder, wg_object, const void *)                                      \
  F(wg_object, ComputePipelineGetBindGroupLayout, wg_object, uint32_t)                                   \
  F(wg_object, CommandEncoderBeginComputePass, wg_object, const void *)                                  \
  F(void, CommandEncoderCopyBufferToBuffer, wg_object, wg_object, uint64_t, wg_object, uint64_t, uint64_t) \
  F(wg_object, CommandEncoderFinish, wg_object, const void *)                                            \
  F(void, ComputePassEncoderSetPipeline, wg_object, wg_object)                                           \
  F(void, ComputePassEncoderSetBindGroup, wg_object, uint32_t, wg_object, size_t, const uint32_t *)      \
  F(void, ComputePassEncoderDispatchWorkgroups, wg_object, uint32_t, uint32_t, uint32_t)                 \
  F(void, ComputePassEncoderEnd, wg_object)                                                              \
  F(void, QueueWriteBuffer, wg_object, wg_object, uint64_t, const void *, size_t)                        \
  F(void, QueueSubmit, wg_object, size_t, const wg_object *)                                             \
  F(wg_future, BufferMapAsync, wg_object, uint64_t, size_t, size_t, wg_callback)                         \
  F(const void *, BufferGetConstMappedRange, wg_object, size_t, size_t)                                  \
  F(void, BufferUnmap, wg_object)                                                                        \
  F(void, BufferRelease, wg_object)                                                                      \
  F(void, BindGroupRelease, wg_object)                                                                   \
  F(void, BindGroupLayoutRelease, wg_object)                                                             \
  F(void, CommandBufferRelease, wg_object)                                                               \
  F(void, CommandEncoderRelease, wg_object)                                                              \
  F(void, ComputePassEncoderRelease, wg_object)                                                          \
  F(void, ComputePipelineRelease, wg_object)                                                             \
  F(void, ShaderModuleRelease, wg_object)                                                                \
  F(void, QueueRelease, wg_object)                                                                       \
  F(void, DeviceRelease, wg_object)                                                                      \
  F(void, AdapterRelease, wg_object)                                                                     \
  F(void, InstanceRelease, wg_object)

/* What a callback reports. */
typedef struct {
  int is_done;
  uint32_t status;
  wg_object object;
  char message[400];
} wg_answer;

typedef struct {
  gpu_device gpu;
#define WG_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
  WG_FUNCTIONS(WG_POINTER)
  uint32_t (*DevicePoll)(wg_object, uint32_t wait, const void *); /* Only wgpu has this. */
  wg_object instance, adapter, device, queue;
  gpu_buffer downloads; /* The host maps this to read a region's results. */
  wg_answer answer, problem, loss;
} wg_device;

/* webgpu_device.c */
inta_status wg_open(wg_device *, const char *const *settings, inta_device_info *info, inta_error *error);
void wg_close(gpu_device *);
/* Fails if WebGPU has reported an error since the last check, or has lost the device. */
inta_status wg_check(wg_device *, const char *action, inta_error *error);
inta_status wg_map(wg_device *, wg_object buffer, size_t size, inta_error *error);

#endif
