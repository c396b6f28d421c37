/* Steps through a plan. */
#include "session.h"

enum { CANCEL_POLL_NS = 100000000 };

static inta_status call(inta_session *s, uint32_t region, inta_error *error) {
  int64_t start_ns = os_now_ns();
  inta_status status = call_native(s, region, s->model->regions[region].entry, error);
  record_region(s, region, start_ns, os_now_ns(), NULL);
  return status;
}

static inta_status copy(inta_session *s, const fmt_buffer *buffers, inta_error *error) {
  extent source, target;
  if (locate(s, &buffers[0], &source, error) || claim(s, &buffers[1], source.size, &target, error))
    return error->status;
  if (source.size) memmove(target.data, source.data, source.size);
  return INTA_OK;
}

static bool cancelled(inta_session *s, int64_t *asked_ns) {
  if (!s->options.cancelled) return false;
  int64_t now = os_now_ns();
  if (now - *asked_ns < CANCEL_POLL_NS) return false;
  *asked_ns = now;
  return s->options.cancelled(s->options.user);
}

inta_status run_steps(inta_session *s, bool pause, inta_error *error) {
  const inta_model *model = s->model;
  int64_t asked_ns = s->start_ns;
  inta_status status = INTA_OK;
  for (bool first = true; !status && next_step(s); first = false) {
    const fmt_step *step = next_step(s);
    if (pause && !first && step->kind == FMT_WAIT) break;
    s->steps_done++;
    const fmt_buffer *buffers = &model->buffers[step->buffers.first];
    extent condition;
    switch (step->kind) {
      case FMT_CALL: status = call(s, step->target, error); break;
      case FMT_GUARD: break;
      case FMT_SAVE: status = state_save(&s->state, step->target, error); break;
      case FMT_COPY: status = copy(s, buffers, error); break;
      case FMT_SUBMIT:
      case FMT_WAIT: {
        const offload *region = s->device_count ? s->offloads[step->target] : NULL;
        if (!region || region->submitted != (step->kind == FMT_WAIT))
          return corrupted(error, "its submits and waits do not pair up");
        status = (step->kind == FMT_WAIT ? offload_wait : offload_submit)(s, step->target, error);
        break;
      }
      case FMT_JUMP_UNLESS:
        if ((status = claim(s, buffers, 1, &condition, error)) || *(uint8_t *)condition.data) break;
        __attribute__((fallthrough));
      case FMT_JUMP:
        if (step->target < s->steps_done && cancelled(s, &asked_ns))
          return inta_fail(error, INTA_CANCELLED, "The run was cancelled.");
        s->steps_done = step->target;
        break;
      default: return inta_fail(error, INTA_MODEL_FAILED, "%s", model_string(model, step->target));
    }
  }
  return status;
}

static inta_status check_memory(const inta_session *s, const fmt_tensor *tensor, const inta_tensor *given,
                                uint64_t needed, inta_error *error) {
  const char *name = model_string(s->model, tensor->name);
  if (given->capacity < needed || (needed && !given->data))
    return inta_fail(error, INTA_BAD_ARGUMENT, "The buffer for '%s' has %llu bytes. Give it at least %llu.", name,
                     given->data ? (unsigned long long)given->capacity : 0, (unsigned long long)needed);
  if ((uintptr_t)given->data & (inta_type_size(tensor->type) - 1))
    return inta_fail(error, INTA_BAD_ARGUMENT, "The buffer for '%s' is misaligned. Align it to its element.", name);
  return INTA_OK;
}

static inta_status check_inputs(const inta_session *s, const scope *in, inta_error *error) {
  for (uint32_t i = 0; i < s->plan->inputs.count; i++) {
    const fmt_tensor *tensor = &s->model->tensors[s->plan->inputs.first + i];
    int64_t shape[INTA_MAX_RANK];
    if (s->inputs[i].type != tensor->type)
      return inta_fail(error, INTA_BAD_ARGUMENT, "Input '%s' is %s, but the artifact takes %s. Convert it first.",
                       model_string(s->model, tensor->name), inta_type_name(s->inputs[i].type),
                       inta_type_name(tensor->type));
    if (check_memory(s, tensor, &s->inputs[i], largest_shape(in, tensor, shape), error)) return error->status;
  }
  return INTA_OK;
}

static uint64_t describe_output(const scope *in, uint32_t index, inta_tensor *output) {
  const fmt_tensor *tensor = &in->model->tensors[in->plan->outputs.first + index];
  output->type = tensor->type;
  output->rank = tensor->shape.count;
  return largest_shape(in, tensor, output->shape);
}

static inta_status shape_outputs(const inta_session *s, const scope *in, inta_tensor *outputs, inta_error *error) {
  for (uint32_t i = 0; i < s->plan->outputs.count; i++)
    if (check_memory(s, &s->model->tensors[s->plan->outputs.first + i], &outputs[i],
                     describe_output(in, i, &outputs[i]), error))
      return error->status;
  return INTA_OK;
}

inta_status inta_infer_outputs(inta_session *s, const inta_tensor *inputs, inta_tensor *outputs, inta_error *error) {
  return inta_infer_entry_outputs(s, 0, inputs, outputs, error);
}

inta_status inta_infer_entry_outputs(inta_session *s, uint32_t entry, const inta_tensor *inputs, inta_tensor *outputs,
                                     inta_error *error) {
  if (choose_plan(s, entry, inputs, error) || check_guards(s, error)) return error->status;
  const scope bounds = {s->model, s->plan, s->frame.dims, s->dim_limits};
  for (uint32_t i = 0; i < s->plan->outputs.count; i++) {
    uint64_t bytes = describe_output(&bounds, i, &outputs[i]);
    if (bytes >= TOO_LARGE || (outputs[i].capacity = bytes) != bytes) return out_of_memory(error);
  }
  return INTA_OK;
}

/* Restarts the threads and devices in a forked child. The old ones are leaked, since they may hold locks. */
static void recover_from_fork(inta_session *s) {
  s->forks = os_fork_count();
  if (s->pool) s->pool = pool_create(s->options.threads - 1, s->scratch_bytes);
  state_roll_back(&s->state);
  devices_forget(s);
  for (uint32_t i = 0; i < s->device_count; i++) device_await(s, &s->devices[i]);
}

inta_status inta_run(inta_session *s, const inta_tensor *inputs, inta_tensor *outputs, inta_error *error) {
  return inta_run_entry(s, 0, inputs, outputs, error);
}

inta_status inta_run_entry(inta_session *s, uint32_t entry, const inta_tensor *inputs, inta_tensor *outputs,
                           inta_error *error) {
  if (run_begin(s, entry, inputs, outputs, error)) return error->status;
  return run_end(s, run_steps(s, false, error), outputs, error);
}

inta_status run_begin(inta_session *s, uint32_t entry, const inta_tensor *inputs, inta_tensor *outputs,
                      inta_error *error) {
  if (s->forks != os_fork_count()) recover_from_fork(s);
  s->start_ns = os_now_ns();
  s->record = (inta_record){.spans = s->spans};
  s->inputs = inputs;
  s->outputs = outputs;
  devices_poll(s);
  if (choose_plan(s, entry, inputs, error) || check_guards(s, error)) return error->status;
  const scope bounds = {s->model, s->plan, s->frame.dims, s->dim_limits};
  if (check_inputs(s, &bounds, error) || shape_outputs(s, &bounds, outputs, error)) return error->status;

  s->record.plan = model_string(s->model, s->plan->name);
  s->frame.fault = 0;
  s->steps_done = 0;
  state_begin(s);
  if (s->pool) pool_set_busy(s->pool, true);
  return INTA_OK;
}

inta_status run_end(inta_session *s, inta_status status, inta_tensor *outputs, inta_error *error) {
  const scope known = known_sizes(s);
  offload_drain(s);
  if (s->pool) pool_set_busy(s->pool, false);
  if (!status && s->plan->symbols.count) status = shape_outputs(s, &known, outputs, error);
  (status ? state_roll_back : state_commit)(&s->state);
  if (s->options.adaptive) adapt_after_run(s);
  s->record.duration_ns = os_now_ns() - s->start_ns;
  return status;
}
