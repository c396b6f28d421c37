/* Every call to a device's driver, in order. Nothing here knows of threads or time limits. */
#ifndef INTARSIA_OPENED_H
#define INTARSIA_OPENED_H

#include "lane.h"

typedef struct {
  lane_setup setup;
  inta_error lost; /* once set, no job reaches the driver */
  bool probed;
  void *handle;
  inta_device_info info;
  inta_buffer space;
  struct program {
    void *handle;
    bool loaded;
  } *programs; /* by blob */
  job **jobs;  /* by region; NULL for those of other devices */
} opened_device;

/* A blob that does not load fails only its own jobs, which try it again. */
inta_status opened_open(opened_device *, inta_error *);
void opened_execute(opened_device *, job *);
void opened_close(opened_device *); /* also after opened_open has failed */

#endif
