/* Every driver implements this interface. docs/runtime.md says how to write one.

   Each session opens a device of its own and makes all its calls from one thread, one at a time, so a
   driver needs no locks and may block. The runtime keeps the deadline: it abandons a late device,
   which then holds nothing but its own memory, and closes it when the call returns. */
#ifndef INTARSIA_HAL_H
#define INTARSIA_HAL_H

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "intarsia.h"

#ifdef __cplusplus
extern "C" {
#endif

#define INTA_HAL_VERSION 1

/* Both stay valid, in place, until the program is unloaded. `data` and `weights` are 64-byte aligned. */
typedef struct {
  const uint8_t *data;
  size_t size;
  const uint8_t *weights;
  size_t weights_size;
} inta_blob;

typedef struct {
  void *handle; /* the driver's own */
  void *host;   /* where the host can read and write it, or NULL */
  size_t size;
} inta_buffer;

/* One tensor: in the device's space, or in an imported buffer. It is aligned to its element and no more. */
typedef struct {
  const inta_buffer *buffer;
  size_t offset, size;
} inta_argument;

/* Where a tensor lies in the host's memory. */
typedef struct {
  void *data;
  /* This is 0, or 1 + the index of a whole state that the device keeps a copy of, outside its space. */
  uint32_t state;
  /* If this is set, do not copy the tensor. The device has such an input from an earlier call, and keeps such an
     output for a later one. Of a state, the host still needs the rows that the call appends. */
  uint32_t resident;
} inta_home;

typedef struct {
  void *program;
  uint32_t entry;
  uint32_t input_count, output_count, dim_count;
  const inta_argument *arguments; /* the inputs, then the outputs */
  const inta_buffer *space;       /* the device's space, where the region's intermediates are planned */
  const int64_t *dims;            /* each symbol's value */
  int64_t timeout_us;             /* the deadline, or 0; nobody waits past it, so give up if you can */
  struct inta_frame *frame;       /* for the cpu driver alone */
  const inta_home *homes;         /* one for each argument */
  uint64_t *bytes_copied;         /* A driver that makes its own copies adds their bytes to this. */
} inta_call;

/* A function that fails returns inta_fail(error, status, ...), with the status
     INTA_DEVICE_FAILED  if only this blob or call failed;
     INTA_DEVICE_LOST    if the device is absent or dead: the runtime closes it, and opens it again later.
   `submit` and `wait` return INTA_MODEL_FAILED if the model itself failed, as on a bad index. That ends the run.
   Only `probe`, `load` and `submit` are required. */
struct inta_driver {
  uint32_t hal_version;
  const char *name;
  void *context; /* passed to `probe` */

  /* Finds and opens the device. Read `settings` with inta_setting(); they outlive the device. */
  inta_status (*probe)(void *context, const char *const *settings, void **device, inta_device_info *info,
                       inta_error *error);
  void (*close)(void *device);

  inta_status (*load)(void *device, const inta_blob *blob, void **program, inta_error *error);
  void (*unload)(void *device, void *program);

  /* Makes the device's space, once, before any `load`; `buffer->size` is given and is not 0.
     Without `allocate`, the device works on host memory and everything is imported for it.
     If its backend has `keep_tensors`, a call must leave alone the bytes that are not planned for its region. */
  inta_status (*allocate)(void *device, inta_buffer *buffer, inta_error *error);
  /* Lends the device `buffer->host` for one call. Return INTA_UNSUPPORTED to be given a copy instead. */
  inta_status (*import)(void *device, inta_buffer *buffer, int writable, inta_error *error);
  void (*release)(void *device, inta_buffer *buffer); /* undoes `allocate` or `import` */

  /* These blocking copies serve if `allocate` leaves `host` NULL. Without them, `submit` must use the homes. */
  inta_status (*write)(void *device, const inta_argument *target, const void *source, inta_error *error);
  inta_status (*read)(void *device, const inta_argument *source, void *target, inta_error *error);

  /* Starts a region; without `wait`, runs it to its end. `call` stays valid until `wait` returns.
     After `wait` the outputs are visible in imported buffers, and the event is gone.
     After a failure of either, the device must touch the call's buffers no more. */
  inta_status (*submit)(void *device, const inta_call *call, void **event, inta_error *error);
  inta_status (*wait)(void *device, void *event, inta_error *error);
};

/* These two are inline so that a driver in a library of its own links against nothing. */

/* Returns the value of `key` ("remote.url") among NULL-terminated "key=value" strings, or NULL. */
static inline const char *inta_setting(const char *const *settings, const char *key) {
  size_t length = strlen(key);
  for (; *settings; settings++)
    if (!strncmp(*settings, key, length) && (*settings)[length] == '=') return *settings + length + 1;
  return NULL;
}

#if defined __GNUC__ && !defined _WIN32
__attribute__((format(printf, 3, 4)))
#endif
static inline inta_status inta_fail(inta_error *error, inta_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  return error->status = status;
}

#ifdef __cplusplus
}
#endif
#endif
