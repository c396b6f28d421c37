#include "lane.h"

#include <stdlib.h>

#include "opened.h"
#include "text.h"

struct lane {
  opened_device device; /* Only the lane's thread uses this. */
  inta_error opening;
  os_thread *thread;

  /* The thread's lock guards the fields below. */
  bool opened, retired, closed, orphaned;
  job *first, *last;
};

static void discard(lane *l) {
  for (uint32_t i = 0; l->device.jobs && i < l->device.setup.model->count[FMT_REGIONS]; i++) {
    if (l->device.jobs[i]) os_free(l->device.jobs[i]->staging);
    free(l->device.jobs[i]);
  }
  inta_model_close(l->device.setup.model);
  free((void *)l->device.setup.settings);
  free((void *)l->device.setup.denylist);
  free(l->device.jobs);
  free(l->device.programs);
  free(l);
}

static void serve(void *argument) {
  lane *l = argument;
  opened_open(&l->device, &l->opening);
  os_lock(l->thread);
  l->opened = true;
  os_notify(l->thread);
  while (!l->retired) {
    job *j = l->first;
    if (!j) {
      os_wait(l->thread, OS_FOREVER);
      continue;
    }
    l->first = j->next;
    os_unlock(l->thread);
    opened_execute(&l->device, j);
    os_lock(l->thread);
    j->queued = false;
    os_notify(l->thread);
  }
  os_unlock(l->thread);
  opened_close(&l->device);

  os_lock(l->thread);
  bool orphaned = l->orphaned;
  l->closed = true;
  os_notify(l->thread);
  os_unlock(l->thread);
  if (orphaned) {
    os_thread_detach(l->thread);
    discard(l);
  }
}

static job *create_job(const lane_setup *setup, uint32_t region) {
  const inta_model *model = setup->model;
  const region_site *site = &model->sites[region];
  const size_t count = site->step->buffers.count, dims = site->plan->symbols.count;
  job *j;
  const size_t each = sizeof *j->homes + sizeof *j->tensors + sizeof *j->arguments + sizeof *j->imports;
  j = calloc(1, sizeof *j + dims * sizeof *j->dims + count * each);
  if (!j) return NULL;
  j->region = region;
  j->dims = (void *)(j + 1);
  j->homes = (void *)(j->dims + dims);
  j->tensors = (void *)(j->homes + count);
  j->arguments = (void *)(j->tensors + count);
  j->imports = (void *)(j->arguments + count);
  if (!setup->deadline_us) return j;

  const scope bounds = {model, site->plan, NULL, NULL};
  EACH(i, site->step->buffers)
    if (j->staging_size < TOO_LARGE) j->staging_size += aligned(size_range(&bounds, model->buffers[i].size).high);
  j->staging = os_allocate(j->staging_size);
  if (!j->staging) {
    free(j);
    return NULL;
  }
  return j;
}

lane *lane_open(const lane_setup *setup) {
  const size_t *count = setup->model->count;
  lane *l = calloc(1, sizeof *l);
  if (!l) return NULL;
  l->device.setup = *setup;
  setup->model->references++;
  l->device.setup.settings = copy_strings(setup->settings);
  l->device.setup.denylist = copy_string(setup->denylist);
  l->device.programs = calloc(count[FMT_BLOBS], sizeof *l->device.programs);
  l->device.jobs = calloc(count[FMT_REGIONS], sizeof *l->device.jobs);
  bool whole = l->device.setup.settings && l->device.setup.denylist && l->device.programs && l->device.jobs;
  for (uint32_t i = 0; whole && i < count[FMT_REGIONS]; i++)
    if (setup->wanted[i]) whole = (l->device.jobs[i] = create_job(setup, i));
  if (!whole) {
    discard(l);
    return NULL;
  }
  if (!os_thread_start(&l->thread, serve, l)) {
    opened_open(&l->device, &l->opening);
    l->opened = true;
  }
  return l;
}

/* Waits until `*flag` is `value`, and returns whether that happened in time. */
static bool await(lane *l, const bool *flag, bool value, int64_t until_ns) {
  os_lock(l->thread);
  while (*flag != value && until_ns && os_wait(l->thread, until_ns)) {
  }
  bool reached = *flag == value;
  os_unlock(l->thread);
  return reached;
}

inta_status lane_ready(lane *l, int64_t until_ns, inta_device_info *info, inta_error *error) {
  if (!await(l, &l->opened, true, until_ns)) return INTA_TIMED_OUT;
  *info = l->device.info;
  return l->opening.status ? inta_fail(error, INTA_DEVICE_LOST, "%s", l->opening.message) : INTA_OK;
}

job *lane_job(lane *l, uint32_t region) { return l->device.jobs[region]; }

void lane_submit(lane *l, job *j) {
  if (!l->thread) {
    opened_execute(&l->device, j);
    return;
  }
  os_lock(l->thread);
  j->queued = true;
  j->next = NULL;
  *(l->first ? &l->last->next : &l->first) = j;
  l->last = j;
  os_unlock(l->thread);
  os_notify(l->thread);
}

bool lane_wait(lane *l, job *j, int64_t until_ns) { return await(l, &j->queued, false, until_ns); }

void lane_retire(lane *l) {
  if (!l->thread) {
    opened_close(&l->device);
    l->closed = true;
  }
  os_lock(l->thread);
  l->retired = true;
  os_unlock(l->thread);
  os_notify(l->thread);
}

bool lane_reap(lane *l, int64_t until_ns) {
  if (!await(l, &l->closed, true, until_ns)) return false;
  os_thread_join(l->thread);
  discard(l);
  return true;
}

void lane_orphan(lane *l) {
  os_lock(l->thread);
  bool closed = l->closed;
  l->orphaned = true;
  os_unlock(l->thread);
  if (closed) lane_reap(l, 0);
}
