/* Makes every call to a device's driver, in order. Nothing here knows of threads or time limits. */
#ifndef INTARSIA_OPENED_H
#define INTARSIA_OPENED_H

#include "lane.h"

typedef struct {
  lane_setup setup;
  inta_error lost; /* Once this is set, no job reaches the driver. */
  bool probed;
  void *handle;
  inta_device_info info;
  inta_buffer space;
  struct program {
    void *handle;
    bool loaded;
  } *programs; /* indexed by blob */
  job **jobs;  /* indexed by region, with NULL for the regions of other devices */
} opened_device;

/* A blob that does not load fails only its own jobs, which try it again. */
inta_status opened_open(opened_device *, inta_error *);
void opened_execute(opened_device *, job *);
void opened_close(opened_device *); /* This is safe after opened_open has failed, too. */

#endif
