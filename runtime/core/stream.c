/* Overlaps runs. Each has a session and a thread, so that one input's first region runs beside another's second. */
#include <stdlib.h>

#include "model.h"

typedef struct runner runner;

struct inta_event {
  runner *runner; /* NULL while the event is free */
  uint32_t entry;
  const inta_tensor *inputs;
  inta_tensor *outputs;
  inta_error result;
  bool done;
  inta_event *next;
};

struct runner {
  inta_session *session;
  os_thread *thread;
  inta_event *first, *last;
  bool quit;
};

struct inta_stream {
  uint32_t depth, runner_count;
  inta_event *events;
  runner runners[];
};

static void perform(runner *r, inta_event *event) {
  event->result.status = inta_run_entry(r->session, event->entry, event->inputs, event->outputs, &event->result);
}

static void serve(void *argument) {
  runner *r = argument;
  os_lock(r->thread);
  while (r->first || !r->quit) {
    inta_event *event = r->first;
    if (!event) {
      os_wait(r->thread, OS_FOREVER);
      continue;
    }
    r->first = event->next;
    os_unlock(r->thread);
    perform(r, event);
    os_lock(r->thread);
    event->done = true;
    os_notify(r->thread);
  }
  os_unlock(r->thread);
}

inta_status inta_stream_create(inta_model *model, const inta_session_options *options, uint32_t depth,
                               inta_stream **out, inta_error *error) {
  if (depth < 1 || depth > 256)
    return inta_fail(error, INTA_BAD_ARGUMENT, "A stream's depth is out of range. Give one from 1 to 256.");
  uint32_t runners = inta_model_has_state(model) ? 1 : depth;
  inta_stream *stream = calloc(1, sizeof *stream + runners * sizeof(runner));
  if (!stream || !(stream->events = calloc(depth, sizeof(inta_event)))) {
    free(stream);
    return out_of_memory(error);
  }
  for (stream->depth = depth; stream->runner_count < runners; stream->runner_count++) {
    runner *r = &stream->runners[stream->runner_count];
    if (inta_session_create(model, options, &r->session, error)) {
      inta_stream_destroy(stream);
      return error->status;
    }
    os_thread_start(&r->thread, serve, r);
  }
  *out = stream;
  return INTA_OK;
}

inta_status inta_stream_submit(inta_stream *stream, const inta_tensor *inputs, inta_tensor *outputs, inta_event **out,
                               inta_error *error) {
  return inta_stream_submit_entry(stream, 0, inputs, outputs, out, error);
}

inta_status inta_stream_submit_entry(inta_stream *stream, uint32_t entry, const inta_tensor *inputs,
                                     inta_tensor *outputs, inta_event **out, inta_error *error) {
  inta_event *event = stream->events;
  while (event < stream->events + stream->depth && event->runner) event++;
  if (event == stream->events + stream->depth)
    return inta_fail(error, INTA_BAD_ARGUMENT, "The stream is full. Wait for one of its events first.");
  runner *r = &stream->runners[(event - stream->events) % stream->runner_count];
  *event = (inta_event){.runner = r, .entry = entry, .inputs = inputs, .outputs = outputs};
  *out = event;
  if (!r->thread) {
    perform(r, event);
    event->done = true;
    return INTA_OK;
  }
  os_lock(r->thread);
  *(r->first ? &r->last->next : &r->first) = event;
  r->last = event;
  os_unlock(r->thread);
  os_notify(r->thread);
  return INTA_OK;
}

int inta_event_done(inta_event *event) {
  os_lock(event->runner->thread);
  bool done = event->done;
  os_unlock(event->runner->thread);
  return done;
}

inta_status inta_event_wait(inta_event *event, inta_error *error) {
  os_thread *thread = event->runner->thread;
  os_lock(thread);
  while (!event->done) os_wait(thread, OS_FOREVER);
  os_unlock(thread);
  event->runner = NULL;
  if (event->result.status) *error = event->result;
  return event->result.status;
}

uint32_t inta_stream_destroy(inta_stream *stream) {
  if (!stream) return 0;
  uint32_t stuck = 0;
  for (runner *r = stream->runners; r < stream->runners + stream->runner_count; r++) {
    os_lock(r->thread);
    r->quit = true;
    os_unlock(r->thread);
    os_notify(r->thread);
    os_thread_join(r->thread);
    stuck += inta_session_destroy(r->session);
  }
  free(stream->events);
  free(stream);
  return stuck;
}
