/* A lane is one opened device and the thread that makes every call to its driver. It owns all that the driver
   can reach, so a session can abandon it at any time. */
#ifndef INTARSIA_LANE_H
#define INTARSIA_LANE_H

#include "model.h"

typedef struct {
  void *data;
  size_t size;
} extent;

/* A job runs one region on one lane. The session must not touch it from lane_submit until lane_wait succeeds. */
typedef struct job {
  extent *tensors;  /* where the lane reads inputs and writes outputs */
  inta_home *homes;
  int64_t *dims;
  uint8_t *staging; /* With a deadline, the tensors are copied here, out of live memory. */
  uint64_t staging_size;
  uint32_t denied_by; /* the line of the denylist that denies the region, or 0 */
  inta_error result;  /* Before the first run, this is the result of loading the blob. */
  int64_t start_ns, end_ns;
  uint64_t bytes_copied;

  uint32_t region;
  bool queued;
  struct job *next;
  inta_argument *arguments;
  inta_buffer *imports;
} job;

typedef struct {
  inta_model *model;
  inta_driver driver;
  bool *wanted; /* whether each region is to run on this device */
  const char *const *settings;
  const char *denylist;
  int64_t deadline_us;
  uint64_t space_bytes;
} lane_setup;

typedef struct lane lane;

lane *lane_open(const lane_setup *); /* Starts opening the device. Returns NULL if out of memory. */
/* Returns INTA_OK once open, INTA_TIMED_OUT while still opening, or INTA_DEVICE_LOST with the reason. */
inta_status lane_ready(lane *, int64_t until_ns, inta_device_info *, inta_error *);
job *lane_job(lane *, uint32_t region);
void lane_submit(lane *, job *);
bool lane_wait(lane *, job *, int64_t until_ns);

void lane_retire(lane *);                 /* Drops the queued jobs, and closes the device when it next can. */
bool lane_reap(lane *, int64_t until_ns); /* Frees a retired lane, if it has closed by then. */
void lane_orphan(lane *);                 /* Leaves a retired lane to free itself. */

#endif
