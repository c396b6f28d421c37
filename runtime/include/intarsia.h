/* The Intarsia runtime loads an artifact and runs it. See docs/runtime.md.

   A model is immutable, and any number of threads may share it. A session belongs to one thread at a time.
   Options that are NULL or zero take their defaults. An `inta_error *` is never NULL. */
#ifndef INTARSIA_H
#define INTARSIA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define INTA_API __declspec(dllexport)
#else
#define INTA_API __attribute__((visibility("default")))
#endif
#define INTA_MAX_RANK 16

typedef enum {
  INTA_OK,
  INTA_BAD_FILE,      /* unreadable, not an artifact, truncated or corrupted */
  INTA_UNSUPPORTED,   /* a newer format, or a backend or CPU feature that is not here */
  INTA_BAD_ARGUMENT,  /* a wrong shape, type, buffer or option */
  INTA_OUT_OF_MEMORY,
  INTA_MODEL_FAILED,  /* the model refused its input: an index out of range, say */
  INTA_DEVICE_FAILED,
  INTA_DEVICE_LOST,
  INTA_TIMED_OUT,
  INTA_CANCELLED,
  INTA_BAD_SIGNATURE, /* unsigned, altered, or signed with another key */
} inta_status;

typedef struct {
  inta_status status;
  char message[508]; /* a sentence with the cause and the remedy */
} inta_error;

typedef struct inta_model inta_model;
typedef struct inta_session inta_session;
typedef struct inta_stream inta_stream;
typedef struct inta_driver inta_driver;
struct inta_frame;

/* Models */

typedef struct {
  /* Linked-in code, for where memory cannot be made executable: entry i of any native blob is entries[i]. */
  void (*const *entries)(struct inta_frame *);
  uint32_t entry_count;
} inta_model_options;

INTA_API inta_status inta_model_open(const char *path, const inta_model_options *, inta_model **, inta_error *);
/* `data` is 64-byte aligned and used in place: keep it for as long as the model lives. */
INTA_API inta_status inta_model_from_memory(const void *data, size_t size, const inta_model_options *, inta_model **,
                                            inta_error *);
/* Reads `size` bytes at any `offset` of an open file, such as an asset in an APK. The descriptor may then be closed. */
INTA_API inta_status inta_model_from_descriptor(int descriptor, int64_t offset, size_t size, const inta_model_options *,
                                                inta_model **, inta_error *);
INTA_API void inta_model_close(inta_model *); /* Its sessions keep the model alive. */

/* Returns 1 if `signature` is the Ed25519 signature of `message` by a key that the application trusts. */
#define INTA_SIGNATURE_BYTES 64
typedef int inta_verifier(void *user, const void *message, size_t size, const uint8_t *signature);
/* Refuses an artifact that is unsigned or altered. Then give that same memory to inta_model_from_memory. */
INTA_API inta_status inta_verify(const void *data, size_t size, inta_verifier *, void *user, inta_error *);

/* Metadata is UTF-8 text that lives as long as the model. Each function returns NULL if there is no such entry. */
INTA_API const char *inta_model_metadata(const inta_model *, const char *key);
INTA_API const char *inta_model_metadata_key(const inta_model *, uint32_t index);
/* Returns the compiler's report: `*size` bytes of JSON, with no terminator. */
INTA_API const char *inta_model_report(const inta_model *, size_t *size);

typedef enum {
  INTA_BOOL, INTA_INT8, INTA_UINT8, INTA_INT16, INTA_UINT16, INTA_INT32, INTA_UINT32, INTA_INT64, INTA_UINT64,
  INTA_FLOAT16, INTA_FLOAT32, INTA_FLOAT64,
} inta_type;

typedef enum { INTA_INPUT, INTA_OUTPUT } inta_role;

typedef struct {
  const char *name;
  inta_type type;
  uint32_t rank;
  int64_t least[INTA_MAX_RANK], most[INTA_MAX_RANK]; /* each dimension's bounds, over all plans */
  size_t most_bytes;
  double scale; /* 0 unless quantized */
  int32_t zero_point;
} inta_tensor_info;

INTA_API uint32_t inta_model_tensor_count(const inta_model *, inta_role);
INTA_API void inta_model_tensor(const inta_model *, inta_role, uint32_t index, inta_tensor_info *);

/* A model has one or more entries, numbered from 0, which share its weights and a session's state.
   A function that takes no entry means entry 0. */
INTA_API uint32_t inta_model_entry_count(const inta_model *);
INTA_API const char *inta_model_entry_name(const inta_model *, uint32_t entry); /* NULL past the last */
INTA_API inta_status inta_model_find_entry(const inta_model *, const char *name, uint32_t *entry, inta_error *);
INTA_API uint32_t inta_model_entry_tensor_count(const inta_model *, uint32_t entry, inta_role);
INTA_API void inta_model_entry_tensor(const inta_model *, uint32_t entry, inta_role, uint32_t index,
                                      inta_tensor_info *);

INTA_API int inta_model_has_state(const inta_model *);
/* Returns the name of each driver that the model uses, and NULL past the last. */
INTA_API const char *inta_model_driver(const inta_model *, uint32_t index);
INTA_API const char *inta_builtin_driver(uint32_t index); /* Does the same for the drivers of this build. */
INTA_API const char *inta_type_name(inta_type);
INTA_API size_t inta_type_size(inta_type);

/* Sessions */

typedef enum { INTA_LATENCY, INTA_ENERGY, INTA_ENERGY_DELAY } inta_objective;

/* What happened to one region, or, when profiling, to one kernel launch within it. */
typedef struct {
  const char *region, *backend; /* the backend that was planned */
  const char *cause;            /* why the region fell back to the CPU, or NULL */
  int64_t start_ns, duration_ns; /* The start is counted from that of the run. */
  int32_t launch;               /* the launch's index, or -1 for the region itself */
  int32_t tasks;
} inta_span;

typedef struct {
  uint32_t threads;    /* 0 means one, or one for each big core, up to 4, on a chip with little ones. */
  int no_fallback;     /* whether a device's failure fails the run */
  int adaptive;        /* whether to time the regions, and leave a plan whose device has slowed */
  int profile;         /* whether to record each kernel launch too */
  int64_t deadline_us; /* the time allowed for each region on a device */
  int64_t retry_us;    /* the wait before a failed device's first retry: 100 ms, doubled up to 8 times */
  const char *plan;                   /* the name of the only plans to use */
  const char *denylist;               /* the text of a denylist file */
  const char *const *settings;        /* drivers' settings such as "remote.url=...", ended by NULL */
  const inta_driver *const *drivers;  /* drivers to prefer to those built in, ended by NULL */
  /* This is called on the running thread, after the region was redone on the CPU. */
  void (*on_fallback)(void *user, const inta_span *);
  int (*cancelled)(void *user);       /* This is asked ten times a second while the model loops. */
  void *user;
} inta_session_options;

/* Refuses a model that this machine's CPU or this build's drivers cannot run. The options' strings are copied. */
INTA_API inta_status inta_session_create(inta_model *, const inta_session_options *, inta_session **, inta_error *);
/* Returns how many devices are still stuck in a call: each keeps its driver and the model in use until it returns. */
INTA_API uint32_t inta_session_destroy(inta_session *);
INTA_API void inta_session_reset(inta_session *); /* Zeroes the model's state. */
/* Returns how many positions of a language model's cache are filled, or -1 if the state is not such a cache. */
INTA_API int64_t inta_session_position(inta_session *);
/* Forgets every position from this one on, so that the next run continues from there. */
INTA_API inta_status inta_session_rewind(inta_session *, int64_t position, inta_error *);
/* Makes runs take the best plan by `objective` among those predicted within `latency_limit_us`. 0 means no limit. */
INTA_API void inta_session_set_objective(inta_session *, inta_objective objective, double latency_limit_us);

/* A tensor in the caller's memory: dense, row-major and aligned to its element. An output overlaps no other tensor. */
typedef struct {
  void *data;
  size_t capacity; /* in bytes */
  inta_type type;
  uint32_t rank;
  int64_t shape[INTA_MAX_RANK];
} inta_tensor;

/* Runs the model. Set every field of the inputs, and the outputs' data and capacity. It sets their type and shape. */
INTA_API inta_status inta_run(inta_session *, const inta_tensor *inputs, inta_tensor *outputs, inta_error *);
/* Sets the outputs' type, largest shape and needed capacity for inputs of these shapes, and runs nothing. */
INTA_API inta_status inta_infer_outputs(inta_session *, const inta_tensor *inputs, inta_tensor *outputs, inta_error *);
INTA_API inta_status inta_run_entry(inta_session *, uint32_t entry, const inta_tensor *inputs, inta_tensor *outputs,
                                    inta_error *);
INTA_API inta_status inta_infer_entry_outputs(inta_session *, uint32_t entry, const inta_tensor *inputs,
                                              inta_tensor *outputs, inta_error *);

typedef struct {
  const char *plan; /* NULL before the first run */
  int64_t duration_ns;
  uint64_t bytes_copied; /* the bytes copied to and from devices */
  uint32_t fallbacks;
  uint32_t span_count, spans_dropped; /* Spans are dropped when a long loop fills the record. */
  const inta_span *spans;             /* in the order that they ended */
} inta_record;

INTA_API const inta_record *inta_session_last_run(const inta_session *); /* It is valid until the next run. */

typedef struct {
  char name[128];    /* the device's name, in which a simulator says that it is one */
  char version[128]; /* the driver's version, as a denylist names it */
} inta_device_info;

typedef struct {
  const char *driver;
  inta_device_info info; /* from its last probe */
  const char *problem;   /* why it is not in use, or NULL; valid until the next run */
} inta_device_state;

/* Describes one of the session's devices, or returns 0 past the last. */
INTA_API int inta_session_device(const inta_session *, uint32_t index, inta_device_state *);

/* Checks a denylist, which is lines of BACKEND [OP [DRIVER-VERSION]]. `*` stands for any text. */

INTA_API inta_status inta_denylist_check(const char *denylist, inta_error *);
/* Returns the number of the first line that denies the op, or 0. An unknown (NULL) version matches only `*`. */
INTA_API uint32_t inta_denylist_match(const char *denylist, const char *backend, const char *op, const char *version);

/* A stream overlaps runs in up to `depth` sessions, or in one if the model has state. One thread uses it at a time. */

typedef struct inta_event inta_event;

INTA_API inta_status inta_stream_create(inta_model *, const inta_session_options *, uint32_t depth, inta_stream **,
                                        inta_error *);
/* Fails if `depth` events are yet to be waited for. The tensors and their arrays are in use until the wait. */
INTA_API inta_status inta_stream_submit(inta_stream *, const inta_tensor *inputs, inta_tensor *outputs, inta_event **,
                                        inta_error *);
INTA_API inta_status inta_stream_submit_entry(inta_stream *, uint32_t entry, const inta_tensor *inputs,
                                              inta_tensor *outputs, inta_event **, inta_error *);
INTA_API int inta_event_done(inta_event *);
INTA_API inta_status inta_event_wait(inta_event *, inta_error *); /* Returns the run's result, and frees the event. */
/* Finishes the submitted runs, and returns how many devices are still stuck in a call. */
INTA_API uint32_t inta_stream_destroy(inta_stream *);

#ifdef __cplusplus
}
#endif
#endif
