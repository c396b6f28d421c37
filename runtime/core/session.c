#include "session.h"

#include <stdlib.h>

enum { MAX_THREADS = 256, SPARE_SPANS = 256, PROFILE_SPANS = 1 << 16, DEFAULT_RETRY_US = 100000 };
#define LONGEST_US ((int64_t)1 << 42) /* 50 days still fit in nanoseconds when doubled eight times. */

static inta_status take_options(inta_session *s, const inta_session_options *given, inta_error *error) {
  inta_session_options *options = &s->options;
  if (given) *options = *given;
  options->settings = copy_strings(options->settings);
  options->denylist = copy_string(options->denylist);
  if (!options->settings || !options->denylist) return out_of_memory(error);
  if (options->threads > MAX_THREADS)
    return inta_fail(error, INTA_BAD_ARGUMENT, "That is too many threads. Ask for 1 to %d.", MAX_THREADS);
  if ((uint64_t)options->deadline_us > LONGEST_US || (uint64_t)options->retry_us > LONGEST_US)
    return inta_fail(error, INTA_BAD_ARGUMENT, "A deadline or retry time is out of range. Give one under 50 days.");
  if (!options->retry_us) options->retry_us = DEFAULT_RETRY_US;
  return inta_denylist_check(options->denylist, error);
}

static bool is_named(const inta_model *model, uint32_t plan, const char *name) {
  return !strcmp(name, model_string(model, model->plans[plan].name));
}

/* Marks the plans that can run here. The option `plan` restricts only the entries that have a plan of that name. */
static inta_status find_runnable_plans(inta_session *s, inta_error *error) {
  const inta_model *model = s->model;
  const uint32_t count = model->count[FMT_PLANS];
  const char *wanted = s->options.plan;
  if (!(s->runnable = calloc(count, sizeof *s->runnable))) return out_of_memory(error);
  bool is_known = !wanted;
  for (uint32_t entry = 0; entry < inta_model_entry_count(model); entry++) {
    bool is_narrowed = false, any = false;
    for (uint32_t i = 0; wanted && i < count; i++)
      is_narrowed |= model->plans[i].entry_point == entry && is_named(model, i, wanted);
    for (uint32_t i = 0; i < count; i++)
      if (model->plans[i].entry_point == entry && (!is_narrowed || is_named(model, i, wanted)))
        any |= s->runnable[i] = model_can_run(model, &model->plans[i], error);
    if (!any) return error->status;
    is_known |= is_narrowed;
  }
  if (is_known) return INTA_OK;
  inta_fail(error, INTA_BAD_ARGUMENT, "The artifact has no plan of that name. Choose from:");
  for (uint32_t i = 0; i < count; i++) append(error, "%s '%s'", i ? "," : "", model_string(model, model->plans[i].name));
  return INTA_BAD_ARGUMENT;
}

/* Everything is sized for the largest plan, so that changing plans allocates nothing. */
static inta_status allocate(inta_session *s, inta_error *error) {
  const inta_model *model = s->model;
  uint64_t arena = 0, symbols = 1, arguments = 1;
  for (uint32_t p = 0; p < model->count[FMT_PLANS]; p++) {
    const fmt_plan *plan = &model->plans[p];
    if (!s->runnable[p]) continue;
    arena = larger(arena, plan->arena_bytes);
    s->scratch_bytes = larger(s->scratch_bytes, plan->scratch_bytes);
    symbols = larger(symbols, plan->symbols.count);
    EACH(i, plan->steps) arguments = larger(arguments, model->steps[i].buffers.count);
  }
  s->span_capacity = model->count[FMT_REGIONS] + (s->options.profile ? PROFILE_SPANS : SPARE_SPANS);
  s->record.spans = s->spans = calloc(s->span_capacity, sizeof *s->spans);
  s->frame.arguments = s->arguments = calloc(arguments, sizeof *s->arguments);
  s->frame.dims = calloc(symbols, sizeof *s->frame.dims);
  s->dim_limits = calloc(symbols, sizeof *s->dim_limits);
  s->frame.arena = os_allocate(arena);
  s->frame.weights = model->weights;
  s->frame.preserve = state_preserve;
#ifdef __x86_64__
  s->frame.may_use_amx = may_use_amx;
#endif
  s->adaptations = calloc(inta_model_entry_count(model), sizeof *s->adaptations);
  if (!s->options.threads) s->options.threads = pool_default_threads();
  if (s->options.threads > 1 && !(s->pool = pool_create(s->options.threads - 1, s->scratch_bytes)))
    return out_of_memory(error);
  bool whole = s->spans && s->arguments && s->frame.dims && s->dim_limits && s->frame.arena && s->adaptations;
  return whole && state_create(s) ? INTA_OK : out_of_memory(error);
}

static inta_status require_a_working_plan(inta_session *s, inta_error *error) {
  for (s->entry = 0; s->entry < inta_model_entry_count(s->model); s->entry++) {
    bool works = false;
    for (uint32_t i = s->model->count[FMT_PLANS]; i-- && !works;)
      works = may_take(s, i) && plan_health(s, &s->model->plans[i], error) != BROKEN;
    if (!works) return error->status;
  }
  return INTA_OK;
}

inta_status inta_session_create(inta_model *model, const inta_session_options *options, inta_session **out,
                                inta_error *error) {
  inta_session *s = os_allocate(sizeof *s);
  if (!s) return out_of_memory(error);
  model->references++;
  s->model = model;
  s->forks = os_fork_count();
  if (take_options(s, options, error) || find_runnable_plans(s, error) || allocate(s, error) ||
      devices_create(s, error) || require_a_working_plan(s, error)) {
    inta_session_destroy(s);
    return error->status;
  }
  *out = s;
  return INTA_OK;
}

uint32_t inta_session_destroy(inta_session *s) {
  if (!s) return 0;
  if (s->forks != os_fork_count()) {
    devices_forget(s);
    s->pool = NULL;
  }
  uint32_t stuck = devices_destroy(s);
  pool_destroy(s->pool);
  os_free(s->frame.arena);
  state_destroy(&s->state);
  free(s->adaptations);
  free(s->spans);
  free(s->arguments);
  free(s->frame.dims);
  free(s->dim_limits);
  free(s->runnable);
  free((void *)s->options.settings);
  free((void *)s->options.denylist);
  inta_model_close(s->model);
  os_free(s);
  return stuck;
}

void inta_session_set_objective(inta_session *s, inta_objective objective, double latency_limit_us) {
  s->objective = objective;
  s->latency_limit_us = latency_limit_us;
  for (uint32_t i = 0; i < inta_model_entry_count(s->model); i++) s->adaptations[i].settled = NULL;
}

const inta_record *inta_session_last_run(const inta_session *s) { return &s->record; }
