/* Looks things up in a model's tables, both to validate a file and to run it. */
#include "model.h"

inta_status out_of_memory(inta_error *error) {
  return inta_fail(error, INTA_OUT_OF_MEMORY,
                   "There is not enough memory for the model. Free some, or compile it for smaller shapes.");
}

inta_blob model_blob(const inta_model *model, uint32_t index) {
  const fmt_blob *blob = &model->blobs[index];
  return (inta_blob){model->code + blob->offset, blob->size, model->weights, model->count[FMT_WEIGHTS]};
}

const fmt_plan *first_plan(const inta_model *model, uint32_t entry) {
  for (const fmt_plan *plan = model->plans; plan < model->plans + model->count[FMT_PLANS]; plan++)
    if (plan->entry_point == entry) return plan;
  return NULL;
}

uint32_t inta_model_entry_count(const inta_model *model) { return larger(model->count[FMT_ENTRY_POINTS], 1); }
