/* Learns from an adaptive session's runs how much slower than predicted each processor is. */
#include "session.h"

enum { FIRST_TRIAL_INTERVAL = 16, LONGEST_TRIAL_INTERVAL = 256 };

fmt_cost expected_cost(inta_session *s, const fmt_plan *plan) {
  fmt_cost whole = plan->cost, parts = {0}, slowed = {0};
  if (!s->options.adaptive) return whole;
  EACH(i, plan->regions) {
    /* A processor that has not been timed is taken to be as predicted. */
    const speed *known = speed_of(s, i);
    const double slowdown = known->sampled_at ? known->slowdown : 1;
    const fmt_cost *cost = &s->model->regions[i].cost;
    parts.latency_us += cost->latency_us;
    slowed.latency_us += cost->latency_us * slowdown;
    parts.energy_uj += cost->energy_uj;
    slowed.energy_uj += cost->energy_uj * slowdown;
  }
  if (parts.latency_us > 0) whole.latency_us *= slowed.latency_us / parts.latency_us;
  if (parts.energy_uj > 0) whole.energy_uj *= slowed.energy_uj / parts.energy_uj;
  return whole;
}

static float median(const float *samples) {
  for (int i = 0; i < SPEED_SAMPLES; i++) {
    int below = 0, above = 0;
    for (int j = 0; j < SPEED_SAMPLES; j++) {
      below += samples[j] < samples[i];
      above += samples[j] > samples[i];
    }
    if (below <= SPEED_SAMPLES / 2 && above <= SPEED_SAMPLES / 2) return samples[i];
  }
  return 1;
}

/* Records one run's slowdown. The median ignores a stray slow run, including the first, cold one. A trial run replaces
 * its device's stale samples, since it is the only recent evidence. */
static void sample(speed *of, uint64_t run, bool trial) {
  if (of->predicted_us > 0) {
    float slowdown = of->measured_us / of->predicted_us;
    bool stale = trial && of->sampled_at + 1 < run;
    for (int i = SPEED_SAMPLES - 1; i > 0; i--) {
      float older = of->sampled_at ? of->samples[i - 1] : 1;
      of->samples[i] = stale ? slowdown : older;
    }
    of->samples[0] = slowdown;
    of->slowdown = median(of->samples);
    of->sampled_at = run;
  }
  of->measured_us = of->predicted_us = 0;
}

void adapt_after_run(inta_session *s) {
  adaptation *a = &s->adaptations[s->entry];
  const bool trial = s->plan != a->best, moved = a->settled && a->settled != a->best;
  const uint64_t runs = ++s->timed_runs;
  sample(&s->cpu_speed, runs, trial);
  for (uint32_t i = 0; i < s->device_count; i++) sample(&s->devices[i].speed, runs, trial);

  /* Each trial doubles the wait for the next, so that an unsteady device cannot make the session flap between plans.
   * The wait is reset only after a long time without a trial. */
  if (trial) a->last_tried = s->plan - s->model->plans;
  if (runs > a->next_trial + LONGEST_TRIAL_INTERVAL || !a->trial_interval) a->trial_interval = FIRST_TRIAL_INTERVAL;
  if (trial && a->trial_interval < LONGEST_TRIAL_INTERVAL) a->trial_interval *= 2;
  if (trial || moved) a->next_trial = runs + a->trial_interval;
  a->settled = a->best;
}
