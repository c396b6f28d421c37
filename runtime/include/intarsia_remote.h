/* Lets an application send the `remote` driver's requests itself, where there is no libcurl. See docs/remote.md. */
#ifndef INTARSIA_REMOTE_H
#define INTARSIA_REMOTE_H

#include "intarsia_hal.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One HTTP request. Its body is read from the tensors, and its answer written into them, with no copy between. */
typedef struct {
  const char *url;
  const char *const *headers; /* "Name: value", up to a NULL */
  size_t body_size;           /* 0 for a GET, and otherwise it is a POST */
  int32_t timeout_ms;
} inta_request;

/* Copies the body from `offset` on, and returns how many bytes there were, up to `size`. */
INTA_API size_t inta_request_read(const inta_request *, size_t offset, void *target, size_t size);
/* Takes one of the answer's headers as "Name: value". They all come before its body. */
INTA_API void inta_request_take_header(inta_request *, const char *line, size_t size);
/* Takes the next bytes of the answer's body. Returns 0 if the answer is too long, and the transport then stops. */
INTA_API int inta_request_take_body(inta_request *, const void *data, size_t size);

typedef struct {
  /* Returns the answer's HTTP status, or 0 with the reason in `error->message`. It may block. */
  int (*send)(void *user, inta_request *, inta_error *error);
  void *user;
} inta_transport;

/* Returns a driver for inta_session_options.drivers. The transport must outlive the session's devices. */
INTA_API inta_driver inta_remote_driver_over(const inta_transport *);

#ifdef __cplusplus
}
#endif
#endif
