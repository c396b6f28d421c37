/* Submits a region to its device and waits for it, and runs its CPU fallback if that fails. */
#include "session.h"

static inta_status refuse(const inta_session *s, uint32_t index, const inta_error *cause, inta_error *error) {
  const fmt_region *region = &s->model->regions[index];
  size_t length = strlen(cause->message);
  length -= length && cause->message[length - 1] == '.';
  return inta_fail(error, cause->status, "Backend '%s' cannot run region '%s': %.*s. %s",
                   model_string(s->model, region->backend), model_string(s->model, region->name),
                   length < 320 ? (int)length : 320, cause->message,
                   region->fallback.blob == FMT_NO_BLOB ? "To run it on the CPU, compile without --no-fallback."
                                                        : "To run it on the CPU, load with fallback turned on.");
}

/* Returns why the region should not be tried now, or NULL. */
static const inta_error *obstacle(const inta_session *s, const offload *region) {
  if (region->denied) return &region->backoff.cause;
  if (!region->device->open) return &region->device->backoff.cause;
  return s->start_ns < region->backoff.until_ns ? &region->backoff.cause : NULL;
}

/* Returns why the region has never been able to run, or NULL. */
static const inta_error *lasting_obstacle(const offload *region) {
  if (region->denied || region->unloadable) return &region->backoff.cause;
  return region->device->ever_open ? NULL : &region->device->backoff.cause;
}

health plan_health(inta_session *s, const fmt_plan *plan, inta_error *why_broken) {
  health found = HEALTHY;
  if (!s->device_count) return found;
  EACH(i, plan->regions) {
    const offload *region = s->offloads[i];
    const inta_error *cause = !region ? NULL : s->options.adaptive ? obstacle(s, region) : lasting_obstacle(region);
    if (cause && !may_fall_back(s, i)) {
      refuse(s, i, cause, why_broken);
      return BROKEN;
    }
    if (cause) found = DEGRADED;
  }
  return found;
}

static bool is_kept(const fmt_buffer *buffer) { return buffer->device_offset == FMT_KEPT; }

/* Returns a number that identifies a state's contents, and is never 0. */
static uint64_t version_of(const inta_session *s, uint32_t state) {
  return 1 + s->state.changes + s->state.slots[state].changes;
}

/* Decides whether a tensor goes uncopied in this call. */
static bool is_resident(const inta_session *s, const device *d, const fmt_buffer *buffer, bool output) {
  if (is_kept(buffer)) return output || d->held[buffer->index] == version_of(s, buffer->index);
  /* What a driver borrows from the host never reaches its space. */
  if (!(buffer->device_offset & FMT_RESIDENT) || !d->setup.driver.allocate || d->setup.driver.import) return false;
  /* Only a fallback would read such an output. Such an input is in place if every region before it did its part. */
  return output ? !d->has_fallbacks : d->missed_in != s->state.run;
}

/* Locates a buffer. Locating a state counts as changing it, which is undone for a state that the device keeps. */
static inta_status find_home(inta_session *s, const fmt_buffer *buffer, extent *at, inta_error *error) {
  const inta_status status = locate(s, buffer, at, error);
  if (is_kept(buffer)) s->state.slots[buffer->index].changes--;
  return status;
}

/* Moves the inputs, or the outputs, between live memory and the job's staging. */
static inta_status stage(inta_session *s, job *j, bool inputs, inta_error *error) {
  const fmt_step *step = s->model->sites[j->region].step;
  for (uint32_t i = inputs ? 0 : step->input_count; i < (inputs ? step->input_count : step->buffers.count); i++) {
    extent home, staged = j->tensors[i];
    const fmt_buffer *buffer = &s->model->buffers[step->buffers.first + i];
    if (j->homes[i].resident && !is_kept(buffer)) continue;
    if (is_kept(buffer) ? find_home(s, buffer, &home, error) : claim(s, buffer, staged.size, &home, error))
      return error->status;
    if (home.size) memcpy(inputs ? staged.data : home.data, inputs ? home.data : staged.data, home.size);
    s->record.bytes_copied += home.size;
  }
  return INTA_OK;
}

static inta_status prepare(inta_session *s, const device *d, job *j, inta_error *error) {
  const fmt_step *step = s->model->sites[j->region].step;
  uint64_t staged = 0;
  for (uint32_t i = 0; i < step->buffers.count; i++) {
    const fmt_buffer *buffer = &s->model->buffers[step->buffers.first + i];
    extent *tensor = &j->tensors[i];
    if (find_home(s, buffer, tensor, error)) return error->status;
    const bool output = i >= step->input_count;
    j->homes[i].state = is_kept(buffer) ? 1 + buffer->index : 0;
    j->homes[i].resident = is_resident(s, d, buffer, output);
    if (is_kept(buffer)) s->state.slots[buffer->index].changes += output;
    if (!j->staging) continue;
    if (!within(staged, tensor->size, j->staging_size)) return corrupted(error, "a size is past its bound");
    tensor->data = j->staging + staged;
    staged += aligned(tensor->size);
    /* The rows of a kept output are written over its input. */
    for (uint32_t k = 0; is_kept(buffer) && k < i; k++)
      if (j->homes[k].state == j->homes[i].state && j->tensors[k].size == tensor->size) *tensor = j->tensors[k];
  }
  memcpy(j->dims, s->frame.dims, s->plan->symbols.count * sizeof *j->dims);
  return j->staging ? stage(s, j, true, error) : INTA_OK;
}

inta_status offload_submit(inta_session *s, uint32_t index, inta_error *error) {
  offload *region = s->offloads[index];
  device *d = region->device;
  /* Without a fallback, backing off gains nothing, so the device is always tried. */
  bool must = !may_fall_back(s, index);
  if (must && !d->open) device_await(s, d);
  region->cause = must && d->open && !region->denied ? NULL : obstacle(s, region);
  region->submitted_ns = os_now_ns();
  if (!region->cause) {
    job *j = lane_job(d->lane, index);
    if (prepare(s, d, j, error)) return error->status;
    lane_submit(region->lane = d->lane, j);
  }
  region->submitted = true;
  return INTA_OK;
}

/* Waits for a region's job and returns it. If it failed, sets the region's cause and returns NULL. */
static job *collect(inta_session *s, uint32_t index) {
  offload *region = s->offloads[index];
  lane *taken = region->lane;
  region->submitted = false;
  if (!taken) return NULL;

  job *j = lane_job(taken, index);
  const int64_t deadline_us = s->options.deadline_us;
  if (s->pool) pool_set_busy(s->pool, false);
  bool done = lane_wait(taken, j, deadline_us ? region->submitted_ns + deadline_us * 1000 : OS_FOREVER);
  if (s->pool) pool_set_busy(s->pool, true);
  inta_error late;
  if (done)
    s->record.bytes_copied += j->bytes_copied;
  else
    inta_fail(&late, INTA_TIMED_OUT, "it passed its deadline of %lld us", (long long)deadline_us);
  const inta_error *result = done ? &j->result : &late;
  region->lane = NULL;
  if (result->status && result->status != INTA_MODEL_FAILED) {
    /* The region has its own backoff too, so one that keeps crashing its device is tried ever more rarely. */
    back_off(s, &region->backoff, result);
    region->cause = &region->backoff.cause;
    if (!done || result->status == INTA_DEVICE_LOST) device_fail(s, region->device, result);
    return NULL;
  }
  region->backoff.failures = region->device->backoff.failures = 0;
  region->backoff.until_ns = 0;
  region->unloadable = false;
  return j;
}

/* Takes a job's results. The states that its device keeps are then the same there as on the host. */
static inta_status receive(inta_session *s, device *d, job *j, inta_error *error) {
  if (j->staging && stage(s, j, false, error)) return error->status;
  EACH(i, s->model->sites[j->region].step->buffers) {
    const fmt_buffer *buffer = &s->model->buffers[i];
    if (is_kept(buffer)) d->held[buffer->index] = version_of(s, buffer->index);
  }
  return INTA_OK;
}

inta_status offload_wait(inta_session *s, uint32_t index, inta_error *error) {
  const offload *region = s->offloads[index];
  job *j = collect(s, index);
  if (j) {
    record_region(s, index, j->start_ns, j->end_ns, NULL);
    if (j->result.status) return (*error = j->result).status;
    return receive(s, region->device, j, error);
  }
  region->device->missed_in = s->state.run;
  if (!may_fall_back(s, index)) return refuse(s, index, region->cause, error);
  int64_t start_ns = os_now_ns();
  inta_status status = call_native(s, index, s->model->regions[index].fallback, error);
  inta_span span = record_region(s, index, start_ns, os_now_ns(), region->cause->message);
  s->record.fallbacks++;
  if (s->options.on_fallback) s->options.on_fallback(s->options.user, &span);
  return status;
}

/* Waits for every submitted region, so that a run which stops early leaves no device using the caller's memory. */
void offload_drain(inta_session *s) {
  if (!s->device_count) return;
  EACH(i, s->plan->regions)
    if (s->offloads[i] && s->offloads[i]->submitted) collect(s, i);
}
