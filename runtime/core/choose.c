/* Chooses a run's plan. Among those that fit the shapes, it takes the healthiest, then the cheapest, then the first. */
#include "session.h"

#define SWITCH_MARGIN 1.2 /* An adaptive session keeps its plan until another is this much better. */

typedef struct {
  const fmt_plan *plan;
  health health;
  bool late; /* whether it is predicted to miss the latency limit */
  double cost;
} candidate;

static candidate rate(const inta_session *s, const fmt_plan *plan, health health, fmt_cost cost, double margin) {
  bool late = s->latency_limit_us > 0 && cost.latency_us > s->latency_limit_us * margin;
  double value = late || s->objective == INTA_LATENCY ? cost.latency_us
                 : s->objective == INTA_ENERGY        ? cost.energy_uj
                                                      : cost.energy_uj * cost.latency_us;
  return (candidate){plan, health, late, value / margin};
}

static bool better(candidate a, candidate b) {
  if (!b.plan) return true;
  return a.health != b.health ? a.health < b.health : a.late != b.late ? b.late : a.cost < b.cost;
}

static bool fits(inta_session *s, uint32_t index, const inta_tensor *inputs) {
  const fmt_plan *plan = &s->model->plans[index];
  return may_take(s, index) && bind_shapes(s, plan, inputs) == plan->inputs.count;
}

/* Picks the plan for a trial run. A device that is no longer used is no longer timed, so now and then one run goes to a
 * plan that was predicted to beat `best`. Such plans take turns. */
static const fmt_plan *trial(inta_session *s, candidate best, const inta_tensor *inputs) {
  const uint32_t count = s->model->count[FMT_PLANS];
  candidate nominal = rate(s, best.plan, best.health, best.plan->cost, 1);
  inta_error ignored;
  for (uint32_t turn = 1; turn <= count; turn++) {
    uint32_t i = (s->adaptations[s->entry].last_tried + turn) % count;
    const fmt_plan *plan = &s->model->plans[i];
    if (fits(s, i, inputs) && better(rate(s, plan, plan_health(s, plan, &ignored), plan->cost, 1), nominal))
      return plan;
  }
  return best.plan;
}

inta_status choose_plan(inta_session *s, uint32_t entry, const inta_tensor *inputs, inta_error *error) {
  const inta_model *model = s->model;
  if (entry >= inta_model_entry_count(model))
    return inta_fail(error, INTA_BAD_ARGUMENT, "The artifact has no entry %u. Give a number below %u.", (unsigned)entry,
                     (unsigned)inta_model_entry_count(model));
  adaptation *learned = &s->adaptations[s->entry = entry];
  if (model->count[FMT_PLANS] == 1) {
    s->plan = learned->best = model->plans;
    return fits(s, 0, inputs) ? INTA_OK : refuse_shapes(s, inputs, error);
  }

  candidate best = {0};
  for (uint32_t i = 0; i < model->count[FMT_PLANS]; i++) {
    const fmt_plan *plan = &model->plans[i];
    if (!fits(s, i, inputs)) continue;
    candidate this = rate(s, plan, plan_health(s, plan, error), expected_cost(s, plan),
                          plan == learned->settled ? SWITCH_MARGIN : 1);
    if (better(this, best)) best = this;
  }
  if (!best.plan) return refuse_shapes(s, inputs, error);
  learned->best = best.plan;
  bool due = best.plan == learned->settled && s->timed_runs >= learned->next_trial;
  s->plan = due ? trial(s, best, inputs) : best.plan;
  bind_shapes(s, s->plan, inputs);
  return INTA_OK;
}
