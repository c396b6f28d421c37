#include "lane.h"

#include <stdlib.h>

#include "text.h"

struct lane {
  lane_setup setup;
  os_thread *thread;

  /* Guarded by the thread's lock. */
  bool opened, retired, closed, orphaned;
  job *first, *last;

  /* The thread's own. */
  inta_error opening, lost;
  bool probed;
  void *device;
  inta_buffer space;
  struct program {
    void *handle;
    bool loaded;
  } *programs; /* by blob */
  job **jobs;  /* by region */
};

uint32_t denying_line(const inta_model *model, const char *denylist, uint32_t index, const char *version) {
  const fmt_region *region = &model->regions[index];
  const char *backend = model_string(model, region->backend);
  uint32_t line = inta_denylist_match(denylist, backend, "", version);
  EACH(i, region->ops)
    if (!line) line = inta_denylist_match(denylist, backend, model_string(model, model->names[i]), version);
  return line;
}

/* Takes a driver's verdict, which need not have been set through inta_fail. */
static inta_status verdict(lane *l, inta_status status, inta_error *error) {
  if (status && !*error->message) inta_fail(error, status, "the driver failed with status %d", (int)status);
  if (!status) *error->message = 0;
  error->status = status;
  if (status == INTA_DEVICE_LOST) l->lost = *error;
  return status;
}

static inta_status load(lane *l, uint32_t index, inta_error *error) {
  struct program *program = &l->programs[index];
  if (program->loaded) return INTA_OK;
  inta_blob blob = model_blob(l->setup.model, index);
  program->loaded = !verdict(l, l->setup.driver.load(l->device, &blob, &program->handle, error), error);
  return error->status;
}

static inta_status open_device(lane *l, inta_error *error) {
  const lane_setup *setup = &l->setup;
  const inta_driver *driver = &setup->driver;
  inta_device_info info = {0};
  if (verdict(l, driver->probe(driver->context, setup->settings, &l->device, &info, error), error))
    return error->status;
  l->probed = true;

  inta_buffer space = {.size = aligned(setup->space_bytes + !setup->space_bytes)};
  if (space.size < setup->space_bytes) return out_of_memory(error);
  if (!driver->allocate && !(space.host = os_allocate(space.size))) return out_of_memory(error);
  if (driver->allocate && verdict(l, driver->allocate(l->device, &space, error), error)) return error->status;
  l->space = space;

  const job *previous = NULL;
  for (uint32_t i = 0, failed_blob = FMT_NO_BLOB; i < setup->model->count[FMT_REGIONS]; i++) {
    job *j = l->jobs[i];
    uint32_t blob = setup->model->regions[i].entry.blob;
    if (!j || (j->denied_by = denying_line(setup->model, setup->denylist, i, info.version))) continue;
    if (blob == failed_blob) j->result = previous->result;
    else if (load(l, blob, &j->result)) failed_blob = blob, previous = j;
    if (l->lost.status) return *error = l->lost, error->status;
  }
  return INTA_OK;
}

static void close_device(lane *l) {
  const inta_driver *driver = &l->setup.driver;
  for (uint32_t i = 0; i < l->setup.model->count[FMT_BLOBS]; i++)
    if (l->programs[i].loaded && driver->unload) driver->unload(l->device, l->programs[i].handle);
  if (!driver->allocate) os_free(l->space.host);
  else if (l->space.size && driver->release) driver->release(l->device, &l->space);
  if (l->probed && driver->close) driver->close(l->device);
}

static inta_status transfer(lane *l, job *j, uint32_t i, bool upload) {
  const inta_argument *there = &j->arguments[i];
  void *here = j->tensors[i].data;
  if (there->buffer != &l->space || !there->size) return INTA_OK;
  j->bytes_copied += there->size;
  if (!l->space.host)
    return verdict(l, upload ? l->setup.driver.write(l->device, there, here, &j->result)
                             : l->setup.driver.read(l->device, there, here, &j->result), &j->result);
  char *mapped = (char *)l->space.host + there->offset;
  memcpy(upload ? mapped : here, upload ? here : mapped, there->size);
  return INTA_OK;
}

/* Lends the device the tensor itself if it can take that, and otherwise its planned place in the device's space. */
static inta_status place(lane *l, job *j, uint32_t i, uint64_t device_offset, bool output) {
  const inta_driver *driver = &l->setup.driver;
  size_t size = j->tensors[i].size;
  j->imports[i] = (inta_buffer){.host = j->tensors[i].data, .size = size};
  inta_status lent = driver->allocate ? INTA_UNSUPPORTED : INTA_OK;
  if (driver->allocate && driver->import && size) lent = driver->import(l->device, &j->imports[i], output, &j->result);
  if (!lent) return j->arguments[i] = (inta_argument){&j->imports[i], 0, size}, INTA_OK;
  if (verdict(l, lent == INTA_UNSUPPORTED ? INTA_OK : lent, &j->result)) return lent;
  if (!within(device_offset, size, l->space.size))
    return inta_fail(&j->result, INTA_DEVICE_FAILED, "a transfer lies outside the device's space");
  j->arguments[i] = (inta_argument){&l->space, device_offset, size};
  return INTA_OK;
}

static void execute(lane *l, job *j) {
  const inta_model *model = l->setup.model;
  const inta_driver *driver = &l->setup.driver;
  const region_site *site = &model->sites[j->region];
  const fmt_entry entry = model->regions[j->region].entry;
  const uint32_t count = site->step->buffers.count, inputs = site->step->input_count;
  inta_error *result = &j->result;
  j->start_ns = os_now_ns(), j->bytes_copied = 0;
  *result = l->lost;
  if (!result->status) load(l, entry.blob, result);

  uint32_t placed = 0;
  const fmt_buffer *buffers = &model->buffers[site->step->buffers.first];
  while (placed < count && !result->status && !place(l, j, placed, buffers[placed].device_offset, placed >= inputs))
    placed++;
  for (uint32_t i = 0; i < inputs && !result->status; i++) transfer(l, j, i, true);

  const inta_call call = {
      .program = l->programs[entry.blob].handle, .entry = entry.index,
      .input_count = inputs, .output_count = count - inputs, .dim_count = site->plan->symbols.count,
      .arguments = j->arguments, .space = &l->space, .dims = j->dims, .timeout_us = l->setup.deadline_us,
  };
  void *event = NULL;
  if (!result->status) verdict(l, driver->submit(l->device, &call, &event, result), result);
  if (!result->status && driver->wait) verdict(l, driver->wait(l->device, event, result), result);

  for (uint32_t i = inputs; i < count && !result->status; i++) transfer(l, j, i, false);
  for (uint32_t i = 0; i < placed && driver->allocate && driver->release; i++)
    if (j->arguments[i].buffer != &l->space) driver->release(l->device, &j->imports[i]);
  j->end_ns = os_now_ns();
}

static void discard(lane *l) {
  for (uint32_t i = 0; l->jobs && i < l->setup.model->count[FMT_REGIONS]; i++) {
    if (l->jobs[i]) os_free(l->jobs[i]->staging);
    free(l->jobs[i]);
  }
  inta_model_close(l->setup.model);
  free((void *)l->setup.settings), free((void *)l->setup.denylist);
  free(l->jobs), free(l->programs), free(l);
}

static void serve(void *argument) {
  lane *l = argument;
  open_device(l, &l->opening);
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
    execute(l, j);
    os_lock(l->thread);
    j->queued = false;
    os_notify(l->thread);
  }
  os_unlock(l->thread);
  close_device(l);

  os_lock(l->thread);
  bool orphaned = l->orphaned;
  l->closed = true;
  os_notify(l->thread);
  os_unlock(l->thread);
  if (orphaned) os_thread_detach(l->thread), discard(l);
}

static job *create_job(const lane_setup *setup, uint32_t region) {
  const inta_model *model = setup->model;
  const region_site *site = &model->sites[region];
  const size_t count = site->step->buffers.count, dims = site->plan->symbols.count;
  job *j = calloc(1, sizeof *j + dims * sizeof *j->dims +
                         count * (sizeof *j->tensors + sizeof *j->arguments + sizeof *j->imports));
  if (!j) return NULL;
  j->region = region;
  j->dims = (void *)(j + 1), j->tensors = (void *)(j->dims + dims);
  j->arguments = (void *)(j->tensors + count), j->imports = (void *)(j->arguments + count);
  if (!setup->deadline_us) return j;

  const scope bounds = {model, site->plan, NULL, NULL};
  EACH(i, site->step->buffers)
    if (j->staging_size < TOO_LARGE) j->staging_size += aligned(size_range(&bounds, model->buffers[i].size).high);
  return (j->staging = os_allocate(j->staging_size)) ? j : (free(j), NULL);
}

lane *lane_open(const lane_setup *setup) {
  const size_t *count = setup->model->count;
  lane *l = calloc(1, sizeof *l);
  if (!l) return NULL;
  l->setup = *setup;
  setup->model->references++;
  l->setup.settings = copy_strings(setup->settings), l->setup.denylist = copy_string(setup->denylist);
  l->programs = calloc(count[FMT_BLOBS], sizeof *l->programs), l->jobs = calloc(count[FMT_REGIONS], sizeof *l->jobs);
  bool whole = l->setup.settings && l->setup.denylist && l->programs && l->jobs;
  for (uint32_t i = 0; whole && i < count[FMT_REGIONS]; i++)
    if (setup->wanted[i]) whole = (l->jobs[i] = create_job(setup, i));
  if (!whole) return discard(l), NULL;
  if (!os_thread_start(&l->thread, serve, l)) open_device(l, &l->opening), l->opened = true;
  return l;
}

/* Whether `*flag` became `value` in time. */
static bool await(lane *l, const bool *flag, bool value, int64_t until_ns) {
  os_lock(l->thread);
  while (*flag != value && until_ns && os_wait(l->thread, until_ns)) {}
  bool reached = *flag == value;
  os_unlock(l->thread);
  return reached;
}

inta_status lane_ready(lane *l, int64_t until_ns, inta_error *error) {
  if (!await(l, &l->opened, true, until_ns)) return INTA_TIMED_OUT;
  return l->opening.status ? inta_fail(error, INTA_DEVICE_LOST, "%s", l->opening.message) : INTA_OK;
}

job *lane_job(lane *l, uint32_t region) { return l->jobs[region]; }

void lane_submit(lane *l, job *j) {
  if (!l->thread) {
    execute(l, j);
    return;
  }
  os_lock(l->thread);
  j->queued = true, j->next = NULL;
  *(l->first ? &l->last->next : &l->first) = j;
  l->last = j;
  os_unlock(l->thread);
  os_notify(l->thread);
}

bool lane_wait(lane *l, job *j, int64_t until_ns) { return await(l, &j->queued, false, until_ns); }

void lane_retire(lane *l) {
  if (!l->thread) close_device(l), l->closed = true;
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
