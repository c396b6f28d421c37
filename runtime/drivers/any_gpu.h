/* Declares what the OpenCL and WebGPU drivers share: the blob that docs/gpu.md describes, and how a region runs. */
#ifndef INTARSIA_ANY_GPU_H
#define INTARSIA_ANY_GPU_H

#include "../include/intarsia_hal.h"

enum { GPU_MAX_SIZES = 256 };
enum { GPU_IN_OUTBOX = -2, GPU_IN_SIZES, GPU_IN_SPACE, GPU_IN_WEIGHTS, GPU_IN_FIRST_ARGUMENT };

typedef struct {
  char magic[4];
  uint32_t version, spans, operands, launches, entries, kernels, text_bytes; /* version 1 ends here */
  uint32_t pages, appends, terms, messages;
} gpu_header;

typedef struct {
  uint64_t offset, size;
} gpu_span;

typedef struct {
  uint64_t offset;
  int32_t place;
  uint16_t page, binding;
} gpu_operand;

typedef struct {
  uint32_t first, count;
} gpu_rows;

typedef struct {
  uint32_t kernel, groups, group; /* `groups` is a formula, and in version 1 a number */
  gpu_rows operands;
} gpu_launch;

typedef struct {
  uint32_t entry, argument, rows; /* `rows` is a formula */
  uint32_t first, stride, length; /* in words */
} gpu_append;

typedef struct {
  uint32_t operation;
  int32_t value;
} gpu_term;

typedef struct {
  void *handle;
  uint64_t size;
  uint64_t serial; /* This is unique among a device's buffers, whereas a handle may be reused. */
} gpu_buffer;

typedef struct {
  gpu_header counts;
  const gpu_span *spans;
  const gpu_operand *operands;
  const gpu_launch *launches;
  const gpu_rows *entries, *pages;
  const gpu_append *appends;
  const gpu_term *terms;
  const char *messages, *code, *end; /* Each text ends with a zero, except in version 1. */
  gpu_rows only_page;
  gpu_buffer *weights; /* indexed by page */
  void *built;         /* the API's own compiled form */
} gpu_program;

typedef struct {
  const gpu_buffer *buffer;
  uint64_t offset, size;
  void *target;
} gpu_download;

typedef enum { GPU_FOR_WEIGHTS, GPU_FOR_TENSORS, GPU_FOR_SIZES } gpu_use;

typedef struct gpu_device gpu_device;

typedef struct {
  const char *name, *magic;
  uint32_t oldest_version;
  inta_status (*create)(gpu_device *, gpu_buffer *, gpu_use, inta_error *);
  void (*destroy)(gpu_device *, gpu_buffer *);
  inta_status (*write)(gpu_device *, const gpu_buffer *, uint64_t offset, const void *data, size_t size, inta_error *);
  inta_status (*build)(gpu_device *, gpu_program *, inta_error *);
  void (*discard)(gpu_device *, gpu_program *); /* This is called after `build` has failed, too. */
  /* Makes the call's launches and then the downloads, and returns when they are done. */
  inta_status (*run)(gpu_device *, const inta_call *, const gpu_download *, uint32_t count, inta_error *);
  void (*close)(gpu_device *);
} gpu_api;

/* A driver's own device begins with this, and is freed by gpu_close. */
struct gpu_device {
  const gpu_api *api;
  uint64_t max_buffer, serials;
  uint32_t max_group;
  gpu_buffer space, sizes, outbox;
  gpu_buffer *kept; /* indexed by state */
  uint32_t kept_count;
};

void gpu_close(void *device);
inta_status gpu_load(void *device, const inta_blob *blob, void **program, inta_error *error);
void gpu_unload(void *device, void *program);
inta_status gpu_allocate(void *device, inta_buffer *space, inta_error *error);
inta_status gpu_submit(void *device, const inta_call *call, void **event, inta_error *error);

#define GPU_DRIVER(driver_name, probe_function)                                                             \
  {.hal_version = INTA_HAL_VERSION, .name = driver_name, .probe = probe_function, .close = gpu_close,       \
   .load = gpu_load, .unload = gpu_unload, .allocate = gpu_allocate, .submit = gpu_submit}

/* The functions of a gpu_api may call these helpers. */
inta_status gpu_malformed(inta_error *error);
inta_status gpu_no_memory(inta_error *error);
inta_status gpu_check_group(const gpu_device *, uint32_t needed, uint64_t allowed, inta_error *error);
/* Returns how many work groups a launch has in this call, or -1 if the blob is malformed. */
int64_t gpu_groups(const inta_call *, const gpu_launch *);
/* Returns an operand's buffer, or NULL if the blob is malformed. */
const gpu_buffer *gpu_locate(const gpu_device *, const inta_call *, const gpu_operand *, uint64_t *offset);

#endif
