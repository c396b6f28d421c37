/* Provides what a step of a plan needs: its buffers' addresses, the call of native code, and a record of its time. */
#include "session.h"

inta_status corrupted(inta_error *error, const char *fault) {
  return inta_fail(error, INTA_BAD_FILE, "The artifact is corrupted: %s. Compile the model again.", fault);
}

scope known_sizes(const inta_session *s) { return (scope){s->model, s->plan, s->frame.dims, s->frame.dims}; }

/* Finds the memory from a buffer's start to the end of its place. */
static inta_status room_at(inta_session *s, const fmt_buffer *buffer, extent *room, inta_error *error) {
  const uint32_t i = buffer->index;
  switch (buffer->place) {
    case FMT_IN_ARENA: *room = (extent){s->frame.arena, s->plan->arena_bytes}; break;
    case FMT_IN_WEIGHTS: *room = (extent){(void *)s->model->weights, s->model->count[FMT_WEIGHTS]}; break;
    case FMT_IN_INPUT: *room = (extent){s->inputs[i].data, s->inputs[i].capacity}; break;
    case FMT_IN_OUTPUT: *room = (extent){s->outputs[i].data, s->outputs[i].capacity}; break;
    default:
      *room = (extent){s->state.data + s->state.slots[i].offset, s->state.slots[i].size};
      s->state.slots[i].changes++;
  }
  if (buffer->offset > room->size) return corrupted(error, "a buffer is out of place");
  if (buffer->offset) *room = (extent){(char *)room->data + buffer->offset, room->size - buffer->offset};
  return INTA_OK;
}

inta_status claim(inta_session *s, const fmt_buffer *buffer, uint64_t size, extent *at, inta_error *error) {
  if (room_at(s, buffer, at, error)) return error->status;
  if (size > at->size) return corrupted(error, "a buffer is too large for its place");
  at->size = size;
  return INTA_OK;
}

inta_status locate(inta_session *s, const fmt_buffer *buffer, extent *at, inta_error *error) {
  const scope in = known_sizes(s);
  return claim(s, buffer, size_range(&in, buffer->size).high, at, error);
}

static inta_span record(inta_session *s, const fmt_region *region, int64_t start_ns, int64_t end_ns, inta_span span) {
  span.region = model_string(s->model, region->name);
  span.backend = model_string(s->model, region->backend);
  span.start_ns = start_ns - s->start_ns;
  span.duration_ns = end_ns - start_ns;
  if (s->record.span_count < s->span_capacity)
    s->spans[s->record.span_count++] = span;
  else
    s->record.spans_dropped++;
  return span;
}

speed *speed_of(inta_session *s, uint32_t region) {
  return s->device_count && s->offloads[region] ? &s->offloads[region]->device->speed : &s->cpu_speed;
}

inta_span record_region(inta_session *s, uint32_t index, int64_t start_ns, int64_t end_ns, const char *cause) {
  const fmt_region *region = &s->model->regions[index];
  if (s->options.adaptive && !cause) {
    speed *timed = speed_of(s, index);
    timed->measured_us += (end_ns - start_ns) * 1e-3;
    timed->predicted_us += region->cost.latency_us;
  }
  return record(s, region, start_ns, end_ns, (inta_span){.cause = cause, .launch = -1});
}

#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static void launch(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  pool *threads = ((inta_session *)frame)->pool;
  if (frame->fault || tasks <= 0) return;
  if (threads && tasks > 1)
    pool_launch(threads, frame, kernel, operands, tasks, scratch);
  else
    kernel(frame, operands, 0, tasks, scratch);
}

static void timed_launch(inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  inta_session *s = (inta_session *)frame;
  int64_t start_ns = os_now_ns();
  frame->launch = launch; /* What a kernel launches itself counts as part of it. */
  launch(frame, kernel, operands, tasks, scratch);
  frame->launch = timed_launch;
  record(s, s->region, start_ns, os_now_ns(), (inta_span){.launch = s->launches++, .tasks = tasks});
}

inta_status call_native(inta_session *s, uint32_t region, fmt_entry entry, inta_error *error) {
  const inta_model *model = s->model;
  const fmt_span buffers = model->sites[region].step->buffers;
  extent room;
  EACH(i, buffers) {
    if (room_at(s, &model->buffers[i], &room, error)) return error->status;
    s->arguments[i - buffers.first] = room.data;
  }
  s->region = &model->regions[region];
  s->launches = 0;
  s->frame.launch = s->options.profile ? timed_launch : launch;
  const inta_call call = {.program = model->programs[entry.blob], .entry = entry.index, .frame = &s->frame};
  inta_cpu_driver.submit((void *)model->options.entries, &call, NULL, error);

  if (!s->frame.fault) return INTA_OK;
  uint32_t message = (uint32_t)s->frame.fault - 1;
  if (message >= s->plan->messages.count) return corrupted(error, "a kernel failed without a message");
  return inta_fail(error, INTA_MODEL_FAILED, "%s",
                   model_string(model, model->names[s->plan->messages.first + message]));
}

