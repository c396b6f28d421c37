#include "opened.h"

/* Records a driver's status in `error`, since the driver may not have set it through inta_fail. */
static inta_status verdict(opened_device *d, inta_status status, inta_error *error) {
  if (status && !*error->message) inta_fail(error, status, "the driver failed with status %d", (int)status);
  if (!status) *error->message = 0;
  error->status = status;
  if (status == INTA_DEVICE_LOST) d->lost = *error;
  return status;
}

static inta_status load(opened_device *d, uint32_t index, inta_error *error) {
  struct program *program = &d->programs[index];
  if (program->loaded) return INTA_OK;
  inta_blob blob = model_blob(d->setup.model, index);
  program->loaded = !verdict(d, d->setup.driver.load(d->handle, &blob, &program->handle, error), error);
  return error->status;
}

inta_status opened_open(opened_device *d, inta_error *error) {
  const lane_setup *setup = &d->setup;
  const inta_driver *driver = &setup->driver;
  if (verdict(d, driver->probe(driver->context, setup->settings, &d->handle, &d->info, error), error))
    return error->status;
  d->probed = true;

  inta_buffer space = {.size = aligned(setup->space_bytes + !setup->space_bytes)};
  if (space.size < setup->space_bytes) return out_of_memory(error);
  if (!driver->allocate && !(space.host = os_allocate(space.size))) return out_of_memory(error);
  if (driver->allocate && verdict(d, driver->allocate(d->handle, &space, error), error)) return error->status;
  d->space = space;

  const job *previous = NULL;
  for (uint32_t i = 0, failed_blob = FMT_NO_BLOB; i < setup->model->count[FMT_REGIONS]; i++) {
    job *j = d->jobs[i];
    uint32_t blob = setup->model->regions[i].entry.blob;
    if (!j || (j->denied_by = denying_line(setup->model, setup->denylist, i, d->info.version))) continue;
    if (blob == failed_blob) {
      j->result = previous->result;
    } else if (load(d, blob, &j->result)) {
      failed_blob = blob;
      previous = j;
    }
    if (d->lost.status) {
      *error = d->lost;
      return error->status;
    }
  }
  return INTA_OK;
}

void opened_close(opened_device *d) {
  const inta_driver *driver = &d->setup.driver;
  for (uint32_t i = 0; i < d->setup.model->count[FMT_BLOBS]; i++)
    if (d->programs[i].loaded && driver->unload) driver->unload(d->handle, d->programs[i].handle);
  if (!driver->allocate)
    os_free(d->space.host);
  else if (d->space.size && driver->release)
    driver->release(d->handle, &d->space);
  if (d->probed && driver->close) driver->close(d->handle);
}

static bool copies_for_itself(const opened_device *d) { return !d->space.host && !d->setup.driver.write; }

static inta_status transfer(opened_device *d, job *j, uint32_t i, bool upload) {
  const inta_argument *there = &j->arguments[i];
  void *here = j->tensors[i].data;
  if (there->buffer != &d->space || !there->size || j->homes[i].resident || copies_for_itself(d)) return INTA_OK;
  j->bytes_copied += there->size;
  const inta_driver *driver = &d->setup.driver;
  if (!d->space.host && upload) return verdict(d, driver->write(d->handle, there, here, &j->result), &j->result);
  if (!d->space.host) return verdict(d, driver->read(d->handle, there, here, &j->result), &j->result);
  char *mapped = (char *)d->space.host + there->offset;
  memcpy(upload ? mapped : here, upload ? here : mapped, there->size);
  return INTA_OK;
}

/* Lends the device the host's tensor if it can import it, and otherwise uses its planned place in the device's space.
 */
static inta_status place(opened_device *d, job *j, uint32_t i, uint64_t device_offset, bool output) {
  const inta_driver *driver = &d->setup.driver;
  size_t size = j->tensors[i].size;
  j->imports[i] = (inta_buffer){.host = j->tensors[i].data, .size = size};
  j->homes[i].data = j->tensors[i].data;
  j->arguments[i] = (inta_argument){&d->space, 0, size};
  if (j->homes[i].state)
    return copies_for_itself(d) ? INTA_OK : inta_fail(&j->result, INTA_DEVICE_FAILED, "its driver cannot keep a state");
  inta_status lent = driver->allocate ? INTA_UNSUPPORTED : INTA_OK;
  if (driver->allocate && driver->import && size) lent = driver->import(d->handle, &j->imports[i], output, &j->result);
  if (!lent) {
    j->arguments[i] = (inta_argument){&j->imports[i], 0, size};
    return INTA_OK;
  }
  if (verdict(d, lent == INTA_UNSUPPORTED ? INTA_OK : lent, &j->result)) return lent;
  device_offset &= ~FMT_RESIDENT;
  if (!within(device_offset, size, d->space.size))
    return inta_fail(&j->result, INTA_DEVICE_FAILED, "a transfer lies outside the device's space");
  j->arguments[i] = (inta_argument){&d->space, device_offset, size};
  return INTA_OK;
}

void opened_execute(opened_device *d, job *j) {
  const inta_model *model = d->setup.model;
  const inta_driver *driver = &d->setup.driver;
  const region_site *site = &model->sites[j->region];
  const fmt_entry entry = model->regions[j->region].entry;
  const uint32_t count = site->step->buffers.count, inputs = site->step->input_count;
  inta_error *result = &j->result;
  j->start_ns = os_now_ns();
  j->bytes_copied = 0;
  *result = d->lost;
  if (!result->status) load(d, entry.blob, result);

  uint32_t placed = 0;
  const fmt_buffer *buffers = &model->buffers[site->step->buffers.first];
  while (placed < count && !result->status && !place(d, j, placed, buffers[placed].device_offset, placed >= inputs))
    placed++;
  for (uint32_t i = 0; i < inputs && !result->status; i++) transfer(d, j, i, true);

  const inta_call call = {
      .program = d->programs[entry.blob].handle,
      .entry = entry.index,
      .input_count = inputs,
      .output_count = count - inputs,
      .dim_count = site->plan->symbols.count,
      .arguments = j->arguments,
      .space = &d->space,
      .dims = j->dims,
      .timeout_us = d->setup.deadline_us,
      .homes = j->homes,
      .bytes_copied = &j->bytes_copied,
  };
  void *event = NULL;
  if (!result->status) verdict(d, driver->submit(d->handle, &call, &event, result), result);
  if (!result->status && driver->wait) verdict(d, driver->wait(d->handle, event, result), result);

  for (uint32_t i = inputs; i < count && !result->status; i++) transfer(d, j, i, false);
  for (uint32_t i = 0; i < placed && driver->allocate && driver->release; i++)
    if (j->arguments[i].buffer != &d->space) driver->release(d->handle, &j->imports[i]);
  j->end_ns = os_now_ns();
}
