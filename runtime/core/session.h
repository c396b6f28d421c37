/* Declares a session, which holds the memory, threads and devices for one run at a time. */
#ifndef INTARSIA_SESSION_H
#define INTARSIA_SESSION_H

#include "lane.h"
#include "pool.h"
#include "text.h"

enum { MAX_STUCK_LANES = 4, SPEED_SAMPLES = 5 };

typedef struct {
  uint32_t failures; /* the number of failures in a row */
  int64_t until_ns;
  inta_error cause;
} backoff;

/* Tracks how much slower than predicted a processor has lately been. */
typedef struct {
  float samples[SPEED_SAMPLES], slowdown;
  uint64_t sampled_at;             /* the number of the run that was last sampled */
  double measured_us, predicted_us; /* the totals of the current run */
} speed;

typedef struct {
  const char *name;
  lane_setup setup; /* `driver.name` is NULL if the device is never to be opened. */
  lane *lane;       /* NULL while the device is down */
  bool open, ever_open;
  bool has_fallbacks; /* whether any of its regions may fall back */
  uint64_t missed_in; /* the last run in which one of its regions did not succeed on it */
  uint64_t *held;     /* indexed by state: the version of the device's copy, or 0 */
  inta_device_info info;
  lane *retired[MAX_STUCK_LANES];
  backoff backoff;
  speed speed;
} device;

/* The state of one region that is planned for a device. */
typedef struct {
  device *device;
  bool denied, unloadable, submitted;
  lane *lane;              /* the lane that is running the region, or NULL */
  const inta_error *cause; /* why the region is not on a lane */
  int64_t submitted_ns;
  backoff backoff;
} offload;

typedef struct {
  uint64_t next_trial;
  uint32_t trial_interval, last_tried;
  const fmt_plan *best, *settled; /* the best plan for this run, ignoring trials, and for the previous run */
} adaptation;

typedef struct {
  size_t offset, size;
  uint64_t saved_in; /* the last run that copied the whole slot to the journal */
  /* This grows whenever the slot may have changed, so that a device can tell if its copy is stale. */
  uint64_t changes;
} state_slot;

typedef struct {
  uint8_t *data, *journal;
  uint64_t bytes, journal_bytes, journal_used;
  uint64_t run;     /* the number of the current run, from 1 */
  uint64_t changes; /* the number of times that all slots may have changed at once */
  state_slot *slots;
  const state_slot *position; /* NULL unless the session can rewind */
} state;

struct inta_session {
  inta_frame frame; /* This comes first, so that a frame's address is its session's. */
  inta_model *model;
  inta_session_options options;
  inta_objective objective;
  double latency_limit_us;
  bool *runnable; /* indexed by plan */

  pool *pool;
  uint64_t scratch_bytes;
  uint32_t forks;

  state state;

  device *devices;
  uint32_t device_count;
  offload **offloads; /* indexed by region, with NULL for native ones */
  speed cpu_speed;
  uint64_t timed_runs;
  adaptation *adaptations; /* indexed by entry */

  /* The fields below describe the run in progress. */
  uint32_t entry;
  const fmt_plan *plan;
  uint32_t steps_done; /* the position of the next step in the plan */
  const fmt_region *region;
  const inta_tensor *inputs, *outputs;
  int64_t *dim_limits; /* each symbol's upper bound, with its lower bound in `frame.dims` */
  void **arguments;
  int32_t launches;
  int64_t start_ns;
  inta_record record;
  inta_span *spans;
  uint32_t span_capacity;
};

/* In a DEGRADED plan some regions would fall back. In a BROKEN one, some would have to and cannot. */
typedef enum { HEALTHY, DEGRADED, BROKEN } health;

static inline bool may_take(const inta_session *s, uint32_t plan) {
  return s->runnable[plan] && s->model->plans[plan].entry_point == s->entry;
}

static inline bool may_fall_back(const inta_session *s, uint32_t region) {
  return !s->options.no_fallback && s->model->regions[region].fallback.blob != FMT_NO_BLOB;
}

static inline const fmt_step *next_step(const inta_session *s) {
  return s->steps_done < s->plan->steps.count ? &s->model->steps[s->plan->steps.first + s->steps_done] : NULL;
}

/* run.c: the parts of a run, for a caller that may not block, as in a browser. With `pause`, run_steps returns before
   each wait for a device, and its next call goes on from there. A run that has begun must be ended. */
inta_status run_begin(inta_session *, uint32_t entry, const inta_tensor *inputs, inta_tensor *outputs, inta_error *);
inta_status run_steps(inta_session *, bool pause, inta_error *);
inta_status run_end(inta_session *, inta_status, inta_tensor *outputs, inta_error *);

/* run.c calls the files below, and each of them calls only those that follow it. */

/* choose.c: sets `entry`, `plan` and the symbols' ranges. */
inta_status choose_plan(inta_session *, uint32_t entry, const inta_tensor *inputs, inta_error *);

/* shapes.c */
uint32_t bind_shapes(inta_session *, const fmt_plan *, const inta_tensor *inputs); /* Returns how many inputs fit. */
inta_status refuse_shapes(inta_session *, const inta_tensor *inputs, inta_error *);
inta_status check_guards(const inta_session *s, inta_error *error);

/* adapt.c */
fmt_cost expected_cost(inta_session *, const fmt_plan *);
void adapt_after_run(inta_session *);

/* offload.c */
health plan_health(inta_session *, const fmt_plan *, inta_error *why_broken);
inta_status offload_submit(inta_session *, uint32_t region, inta_error *);
inta_status offload_wait(inta_session *, uint32_t region, inta_error *);
void offload_drain(inta_session *);

/* devices.c */
inta_status devices_create(inta_session *, inta_error *);
uint32_t devices_destroy(inta_session *);
void devices_poll(inta_session *);
void devices_forget(inta_session *); /* A forked child calls this. */
void device_await(inta_session *, device *);
void device_fail(inta_session *, device *, const inta_error *cause);
void back_off(const inta_session *, backoff *, const inta_error *cause);

/* state.c */
bool state_create(inta_session *);
void state_destroy(state *);
void state_begin(inta_session *);
inta_status state_save(state *, uint32_t index, inta_error *); /* Copies a whole state to the journal, once a run. */
void state_preserve(inta_frame *, const void *data, size_t size);
void state_commit(state *);
void state_roll_back(state *);

/* step.c */
inta_status corrupted(inta_error *, const char *fault);
scope known_sizes(const inta_session *);
inta_status claim(inta_session *, const fmt_buffer *, uint64_t size, extent *, inta_error *);
/* Does what `claim` does, at the buffer's own size. */
inta_status locate(inta_session *, const fmt_buffer *, extent *, inta_error *);
inta_status call_native(inta_session *, uint32_t region, fmt_entry, inta_error *);
speed *speed_of(inta_session *, uint32_t region);
inta_span record_region(inta_session *, uint32_t region, int64_t start_ns, int64_t end_ns, const char *cause);

#endif
