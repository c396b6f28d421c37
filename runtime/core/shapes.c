/* Binds a plan's symbols to the shapes of the inputs. */
#include "session.h"

static const fmt_term *lone_symbol(const inta_model *model, const fmt_plan *plan, fmt_size size) {
  const fmt_term *term = &model->terms[size.first];
  return size.count == 1 && term->operation == FMT_SYMBOL && (uint64_t)term->value < plan->symbols.count ? term : NULL;
}

static bool bind_input(inta_session *s, const fmt_plan *plan, const fmt_tensor *tensor, const inta_tensor *input) {
  const scope in = {s->model, plan, s->frame.dims, s->dim_limits};
  if (input->rank != tensor->shape.count) return false;
  for (uint32_t axis = 0; axis < input->rank; axis++) {
    fmt_size size = s->model->sizes[tensor->shape.first + axis];
    interval allowed = size_range(&in, size);
    if (input->shape[axis] < allowed.low || input->shape[axis] > allowed.high) return false;
    const fmt_term *symbol = lone_symbol(s->model, plan, size);
    if (symbol) s->frame.dims[symbol->value] = s->dim_limits[symbol->value] = input->shape[axis];
  }
  return true;
}

uint32_t bind_shapes(inta_session *s, const fmt_plan *plan, const inta_tensor *inputs) {
  const fmt_symbol *symbols = &s->model->symbols[plan->symbols.first];
  for (uint32_t i = 0; i < plan->symbols.count; i++) {
    s->frame.dims[i] = symbols[i].low;
    s->dim_limits[i] = symbols[i].high;
  }
  /* A formula may come before the dimension that binds its symbol, and is only exact on the second pass. */
  for (int passes = plan->symbols.count ? 2 : 1; passes--;)
    for (uint32_t i = 0; i < plan->inputs.count; i++)
      if (!bind_input(s, plan, &s->model->tensors[plan->inputs.first + i], &inputs[i])) return i;
  return plan->inputs.count;
}

static void describe_expected(inta_session *s, const fmt_plan *plan, const fmt_tensor *tensor, inta_error *text) {
  const inta_model *model = s->model;
  const scope in = {model, plan, s->frame.dims, s->dim_limits};
  inta_fail(text, INTA_OK, "[");
  EACH(i, tensor->shape) {
    const fmt_term *symbol = lone_symbol(model, plan, model->sizes[i]);
    interval allowed = size_range(&in, model->sizes[i]);
    if (i > tensor->shape.first) append(text, ", ");
    if (symbol) append(text, "%s=", model_string(model, model->symbols[plan->symbols.first + symbol->value].name));
    append(text, "%lld", (long long)allowed.low);
    if (allowed.high > allowed.low) append(text, "..%lld", (long long)allowed.high);
  }
  append(text, "]");
}

/* Reports the first input that no plan accepts, with the shapes that the plans which get that far would take. */
inta_status refuse_shapes(inta_session *s, const inta_tensor *inputs, inta_error *error) {
  const inta_model *model = s->model;
  uint32_t blamed = 0;
  for (uint32_t p = 0; p < model->count[FMT_PLANS]; p++)
    if (may_take(s, p)) blamed = larger(blamed, bind_shapes(s, &model->plans[p], inputs));

  const char *name = model_string(model, model->tensors[first_plan(model, s->entry)->inputs.first + blamed].name);
  inta_fail(error, INTA_BAD_ARGUMENT, "Input '%s' has shape [", name);
  for (uint32_t axis = 0; axis < inputs[blamed].rank && axis < INTA_MAX_RANK; axis++)
    append(error, "%s%lld", axis ? ", " : "", (long long)inputs[blamed].shape[axis]);
  append(error, "], but the artifact takes");

  const char *listed = error->message + strlen(error->message);
  for (uint32_t p = 0; p < model->count[FMT_PLANS]; p++) {
    const fmt_plan *plan = &model->plans[p];
    inta_error expected;
    if (!may_take(s, p) || bind_shapes(s, plan, inputs) != blamed) continue;
    describe_expected(s, plan, &model->tensors[plan->inputs.first + blamed], &expected);
    if (!strstr(listed, expected.message)) append(error, "%s %s", *listed ? " or" : "", expected.message);
  }
  append(error, ". Reshape it, or compile again with --shape or --dim.");
  return INTA_BAD_ARGUMENT;
}

/* A plan's guards are its first steps. Each has a formula that is 0 at the sizes which the model can take. */
inta_status check_guards(const inta_session *s, inta_error *error) {
  const inta_model *model = s->model;
  const scope in = known_sizes(s);
  EACH(i, s->plan->steps) {
    const fmt_step *step = &model->steps[i];
    if (step->kind != FMT_GUARD) break;
    const fmt_size shortfall = model->buffers[step->buffers.first].size;
    if (!size_range(&in, shortfall).high) continue;
    inta_fail(error, INTA_BAD_ARGUMENT, "%s This run has", model_string(model, step->target));
    for (uint32_t symbol = 0; symbol < s->plan->symbols.count; symbol++) {
      bool used = false;
      EACH(t, shortfall) used |= model->terms[t].operation == FMT_SYMBOL && model->terms[t].value == symbol;
      if (used)
        append(error, " %s=%lld", model_string(model, model->symbols[s->plan->symbols.first + symbol].name),
               (long long)s->frame.dims[symbol]);
    }
    append(error, ".");
    return INTA_BAD_ARGUMENT;
  }
  return INTA_OK;
}
