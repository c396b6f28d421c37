/* Opens a session's devices, gives up on those that fail, and retries them. */
#include <stdlib.h>

#include "session.h"

enum { MAX_DOUBLINGS = 8 };
#define OPEN_PATIENCE_NS ((int64_t)10e9) /* With a deadline, a slower device goes on opening in the background. */
#define CLOSE_PATIENCE_NS ((int64_t)2e9)

void back_off(const inta_session *s, backoff *b, const inta_error *cause) {
  b->until_ns = os_now_ns() + (s->options.retry_us * 1000 << b->failures);
  b->failures += b->failures < MAX_DOUBLINGS;
  b->cause = *cause;
}

static void deny(offload *region, uint32_t line) {
  region->denied = line;
  if (line) inta_fail(&region->backoff.cause, INTA_UNSUPPORTED, "line %u of the denylist denies it", (unsigned)line);
}

/* Returns a free slot among the device's retired lanes, or NULL if they are all still stuck. */
static lane **vacancy(device *d) {
  lane **empty = NULL;
  for (lane **slot = d->retired; slot < d->retired + MAX_STUCK_LANES; slot++) {
    if (*slot && lane_reap(*slot, 0)) *slot = NULL;
    if (!*slot) empty = slot;
  }
  return empty;
}

void device_fail(inta_session *s, device *d, const inta_error *cause) {
  back_off(s, &d->backoff, cause);
  for (uint32_t i = 0; i < s->model->count[FMT_REGIONS]; i++) {
    offload *region = s->offloads[i];
    if (region && region->lane == d->lane) {
      region->lane = NULL;
      region->cause = &d->backoff.cause;
    }
  }
  lane_retire(d->lane);
  *vacancy(d) = d->lane; /* start_opening made sure that there is one. */
  d->lane = NULL;
  d->open = false;
}

static void start_opening(inta_session *s, device *d) {
  if (d->lane || !d->setup.driver.name) return;
  if (vacancy(d) && !(d->lane = lane_open(&d->setup))) out_of_memory(&d->backoff.cause);
  if (!d->lane) back_off(s, &d->backoff, &d->backoff.cause);
}

static void finish_opening(inta_session *s, device *d, int64_t until_ns) {
  inta_error cause;
  inta_status status = d->lane && !d->open ? lane_ready(d->lane, until_ns, &d->info, &cause) : INTA_TIMED_OUT;
  if (status == INTA_DEVICE_LOST) device_fail(s, d, &cause);
  if (status) return;
  d->open = d->ever_open = true;
  memset(d->held, 0, s->model->count[FMT_STATES] * sizeof *d->held);
  for (uint32_t i = 0; i < s->model->count[FMT_REGIONS]; i++) {
    const job *loaded = lane_job(d->lane, i);
    if (!loaded) continue;
    deny(s->offloads[i], loaded->denied_by);
    if (loaded->result.status) back_off(s, &s->offloads[i]->backoff, &loaded->result);
    s->offloads[i]->unloadable = loaded->result.status;
  }
}

void device_await(inta_session *s, device *d) {
  start_opening(s, d);
  finish_opening(s, d, s->options.deadline_us ? os_now_ns() + OPEN_PATIENCE_NS : OS_FOREVER);
}

void devices_poll(inta_session *s) {
  for (device *d = s->devices; d < s->devices + s->device_count; d++) {
    if (s->start_ns >= d->backoff.until_ns) start_opening(s, d);
    finish_opening(s, d, 0);
  }
}

static device *device_named(inta_session *s, const char *name) {
  device *d = s->devices;
  while (d->name && strcmp(d->name, name)) d++;
  if (d->name) return d;
  bool *wanted = calloc(s->model->count[FMT_REGIONS], sizeof *wanted);
  if (!wanted || !(d->held = calloc(s->model->count[FMT_STATES] + 1, sizeof *d->held))) return free(wanted), NULL;
  s->device_count++;
  d->name = name;
  inta_fail(&d->backoff.cause, INTA_UNSUPPORTED, "the denylist denies all its regions");
  d->setup = (lane_setup){.model = s->model,
                          .wanted = wanted,
                          .settings = s->options.settings,
                          .denylist = s->options.denylist,
                          .deadline_us = s->options.deadline_us};
  return d;
}

static void attach_driver(inta_session *s, device *d) {
  const inta_driver *driver = find_driver(s->options.drivers, d->name);
  inta_error *cause = &d->backoff.cause;
  if (!driver) {
    inta_fail(cause, INTA_UNSUPPORTED, "this runtime has no '%s' driver", d->name);
  } else if (driver->hal_version != INTA_HAL_VERSION) {
    inta_fail(cause, INTA_UNSUPPORTED, "its driver was built for another version of the HAL");
  } else {
    inta_fail(cause, INTA_DEVICE_LOST, "the device is still starting");
    d->setup.driver = *driver;
  }
}

static bool add_offload(inta_session *s, const fmt_plan *plan, uint32_t index) {
  const inta_model *model = s->model;
  device *d = device_named(s, model_string(model, model->blobs[model->regions[index].entry.blob].driver));
  offload *region = s->offloads[index] = calloc(1, sizeof *region);
  if (!d || !region) return false;
  region->device = d;
  d->has_fallbacks |= may_fall_back(s, index);
  /* A device that is denied at any version is not even probed: the probe may be what crashes. */
  deny(region, denying_line(model, s->options.denylist, index, NULL));
  if (region->denied) return true;
  d->setup.wanted[index] = true;
  attach_driver(s, d);
  EACH(i, plan->spaces)
    if (!strcmp(model_string(model, model->spaces[i].driver), d->name))
      d->setup.space_bytes = larger(d->setup.space_bytes, model->spaces[i].size);
  return true;
}

inta_status devices_create(inta_session *s, inta_error *error) {
  const inta_model *model = s->model;
  uint32_t drivers = 0;
  while (inta_model_driver(model, drivers)) drivers++;
  s->devices = calloc(drivers + 1, sizeof *s->devices);
  s->offloads = calloc(model->count[FMT_REGIONS] + 1, sizeof *s->offloads);
  if (!s->devices || !s->offloads) return out_of_memory(error);
  for (uint32_t i = 0; i < model->count[FMT_REGIONS]; i++) {
    const region_site *site = &model->sites[i];
    if (site->step->kind == FMT_SUBMIT && s->runnable[site->plan - model->plans] && !add_offload(s, site->plan, i))
      return out_of_memory(error);
  }
  for (uint32_t i = 0; i < s->device_count; i++) start_opening(s, &s->devices[i]);
  for (uint32_t i = 0; i < s->device_count; i++) device_await(s, &s->devices[i]);
  return INTA_OK;
}

int inta_session_device(const inta_session *s, uint32_t index, inta_device_state *state) {
  if (index >= s->device_count) return 0;
  const device *d = &s->devices[index];
  *state = (inta_device_state){d->name, d->info, d->open ? NULL : d->backoff.cause.message};
  return 1;
}

void devices_forget(inta_session *s) {
  for (uint32_t i = 0; i < s->device_count; i++) {
    device *d = &s->devices[i];
    d->lane = NULL;
    d->open = false;
    memset(d->retired, 0, sizeof d->retired);
  }
  /* Another thread of the parent may have been in the middle of a run. */
  for (uint32_t i = 0; s->offloads && i < s->model->count[FMT_REGIONS]; i++)
    if (s->offloads[i]) s->offloads[i]->submitted = false, s->offloads[i]->lane = NULL;
}

uint32_t devices_destroy(inta_session *s) {
  uint32_t stuck = 0;
  for (uint32_t i = 0; i < s->device_count; i++)
    if (s->devices[i].lane) device_fail(s, &s->devices[i], &s->devices[i].backoff.cause);
  const int64_t until_ns = os_now_ns() + CLOSE_PATIENCE_NS;
  for (uint32_t i = 0; i < s->device_count; i++) {
    device *d = &s->devices[i];
    for (lane **slot = d->retired; slot < d->retired + MAX_STUCK_LANES; slot++)
      if (*slot && !lane_reap(*slot, until_ns)) {
        lane_orphan(*slot);
        stuck++;
      }
    free(d->setup.wanted);
    free(d->held);
  }
  for (uint32_t i = 0; s->offloads && i < s->model->count[FMT_REGIONS]; i++) free(s->offloads[i]);
  free(s->offloads);
  free(s->devices);
  return stuck;
}
