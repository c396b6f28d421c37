#include "model.h"

#include <stdlib.h>

#include "text.h"

static bool cpu_takes(const inta_model *model, const fmt_blob *blob, inta_error *why_not) {
  const char *architecture = model_string(model, blob->architecture);
  if (strcmp(architecture, cpu_architecture)) {
    inta_fail(why_not, INTA_UNSUPPORTED,
              "The artifact's code is for %s, and this machine is %s. Compile it with a matching --target.",
              architecture, cpu_architecture);
    return false;
  }
  EACH(i, blob->features) {
    const char *feature = model_string(model, model->names[i]);
    if (!cpu_has(feature)) {
      inta_fail(why_not, INTA_UNSUPPORTED,
                "The artifact needs the CPU feature %s, which this machine lacks. "
                "Compile it on this machine, or with an older --cpu.",
                feature);
      return false;
    }
  }
  return true;
}

static bool can_enter(const inta_model *model, fmt_entry entry, inta_error *why_not) {
  if (entry.blob == FMT_NO_BLOB || !is_native(model, entry.blob)) return true;
  if (model->options.entries ? entry.index < model->options.entry_count : !!model->programs[entry.blob]) return true;
  if (cpu_takes(model, &model->blobs[entry.blob], why_not))
    inta_fail(why_not, INTA_UNSUPPORTED,
              "The artifact's code is not linked in, and cannot be made executable here. "
              "Build the runtime with `intarsia runtime --link` and this artifact.");
  return false;
}

bool model_can_run(const inta_model *model, const fmt_plan *plan, inta_error *why_not) {
  EACH(i, plan->regions) {
    const fmt_region *region = &model->regions[i];
    if (!can_enter(model, region->entry, why_not) || !can_enter(model, region->fallback, why_not)) return false;
  }
  return true;
}

/* Loads each native blob that this machine can run. The others are skipped, since another plan may not need them. */
static inta_status load_native_code(inta_model *model, inta_error *error) {
  model->programs = calloc(model->count[FMT_BLOBS] + 1, sizeof *model->programs);
  if (!model->programs) return out_of_memory(error);
  for (uint32_t i = 0; i < model->count[FMT_BLOBS] && !model->options.entries; i++) {
    inta_blob blob = model_blob(model, i);
    inta_error ignored;
    if (is_native(model, i) && cpu_takes(model, &model->blobs[i], &ignored))
      inta_cpu_driver.load(NULL, &blob, &model->programs[i], &ignored);
  }
  return INTA_OK;
}

static inta_status create(const void *data, size_t size, const char *path, const inta_model_options *options,
                          inta_model **out, inta_error *error) {
  inta_model *model = calloc(1, sizeof *model);
  if (!model) {
    os_unmap(data, path ? size : 0);
    return out_of_memory(error);
  }
  model->references = 1;
  if (path) {
    model->mapping = data;
    model->mapping_size = size;
  }
  if (options) model->options = *options;
  if (validate_file(model, data, size, path ? path : "The data", error) || load_native_code(model, error)) {
    inta_model_close(model);
    return error->status;
  }
  *out = model;
  return INTA_OK;
}

inta_status inta_model_open(const char *path, const inta_model_options *options, inta_model **out, inta_error *error) {
  const void *data;
  size_t size;
  const char *failure = os_map_file(path, &data, &size);
  if (failure) return inta_fail(error, INTA_BAD_FILE, "Cannot open %s: %s. Check the path.", path, failure);
  return create(data, size, path, options, out, error);
}

inta_status inta_model_from_descriptor(int descriptor, int64_t offset, size_t size, const inta_model_options *options,
                                       inta_model **out, inta_error *error) {
  const void *data;
  const char *failure = os_map_range(descriptor, offset, size, &data);
  if (failure)
    return inta_fail(error, INTA_BAD_FILE, "Cannot read the artifact: %s. Check its descriptor, offset and size.",
                     failure);
  return create(data, size, "That part of the file", options, out, error);
}

inta_status inta_model_from_memory(const void *data, size_t size, const inta_model_options *options, inta_model **out,
                                   inta_error *error) {
  if (size && (uintptr_t)data % FMT_ALIGNMENT)
    return inta_fail(error, INTA_BAD_ARGUMENT, "The artifact's data is not aligned. Align it to 64 bytes.");
  return create(data, size, NULL, options, out, error);
}

void inta_model_close(inta_model *model) {
  if (!model || --model->references) return;
  for (uint32_t i = 0; model->programs && i < model->count[FMT_BLOBS]; i++)
    if (model->programs[i]) inta_cpu_driver.unload(NULL, model->programs[i]);
  os_unmap(model->mapping, model->mapping_size);
  free(model->programs);
  free(model->sites);
  free(model);
}

static fmt_span tensors_of(const fmt_plan *plan, inta_role role) {
  return role == INTA_INPUT ? plan->inputs : plan->outputs;
}

const char *inta_model_entry_name(const inta_model *model, uint32_t entry) {
  if (entry >= inta_model_entry_count(model)) return NULL;
  return model->count[FMT_ENTRY_POINTS] ? model_string(model, model->entry_points[entry].name) : FMT_DEFAULT_ENTRY;
}

inta_status inta_model_find_entry(const inta_model *model, const char *name, uint32_t *entry, inta_error *error) {
  const uint32_t count = inta_model_entry_count(model);
  for (*entry = 0; *entry < count; ++*entry)
    if (!strcmp(name, inta_model_entry_name(model, *entry))) return INTA_OK;
  inta_fail(error, INTA_BAD_ARGUMENT, "The artifact has no entry '%s'. Choose from", name);
  for (uint32_t i = 0; i < count; i++)
    append(error, " '%s'%s", inta_model_entry_name(model, i), i + 1 < count ? "," : ".");
  return INTA_BAD_ARGUMENT;
}

uint32_t inta_model_entry_tensor_count(const inta_model *model, uint32_t entry, inta_role role) {
  const fmt_plan *first = first_plan(model, entry);
  return first ? tensors_of(first, role).count : 0;
}

uint32_t inta_model_tensor_count(const inta_model *model, inta_role role) {
  return inta_model_entry_tensor_count(model, 0, role);
}

void inta_model_tensor(const inta_model *model, inta_role role, uint32_t index, inta_tensor_info *info) {
  inta_model_entry_tensor(model, 0, role, index, info);
}

void inta_model_entry_tensor(const inta_model *model, uint32_t entry, inta_role role, uint32_t index,
                             inta_tensor_info *info) {
  const fmt_plan *first = first_plan(model, entry);
  for (const fmt_plan *plan = first; plan < model->plans + model->count[FMT_PLANS]; plan++) {
    if (plan->entry_point != entry) continue;
    const fmt_tensor *tensor = &model->tensors[tensors_of(plan, role).first + index];
    const scope in = {model, plan, NULL, NULL};
    if (plan == first)
      *info = (inta_tensor_info){.name = model_string(model, tensor->name),
                                 .type = tensor->type,
                                 .rank = tensor->shape.count,
                                 .scale = tensor->scale,
                                 .zero_point = tensor->zero_point};
    int64_t most[INTA_MAX_RANK];
    uint64_t bytes = larger(info->most_bytes, largest_shape(&in, tensor, most));
    info->most_bytes = bytes > SIZE_MAX ? SIZE_MAX : bytes;
    for (uint32_t axis = 0; axis < tensor->shape.count; axis++) {
      int64_t least = size_range(&in, model->sizes[tensor->shape.first + axis]).low;
      if (plan == first || least < info->least[axis]) info->least[axis] = least;
      info->most[axis] = larger(info->most[axis], most[axis]);
    }
  }
}

const char *inta_model_driver(const inta_model *model, uint32_t index) {
  for (const fmt_blob *blob = model->blobs; blob < model->blobs + model->count[FMT_BLOBS]; blob++) {
    const fmt_blob *first = model->blobs;
    while (first->driver != blob->driver) first++;
    if (first == blob && !index--) return model_string(model, blob->driver);
  }
  return NULL;
}

const char *inta_model_metadata_key(const inta_model *model, uint32_t index) {
  return index < model->count[FMT_METADATA] ? model_string(model, model->metadata[index].key) : NULL;
}

const char *inta_model_metadata(const inta_model *model, const char *key) {
  for (uint32_t i = 0; i < model->count[FMT_METADATA]; i++)
    if (!strcmp(inta_model_metadata_key(model, i), key)) return model_string(model, model->metadata[i].value);
  return NULL;
}

const char *inta_model_report(const inta_model *model, size_t *size) {
  *size = model->count[FMT_REPORT];
  return model->report;
}

int inta_model_has_state(const inta_model *model) { return model->count[FMT_STATES] > 0; }
