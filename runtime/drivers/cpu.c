/* Runs native blobs. This one driver is loaded once for each model, and is called on the running thread. */
#include <stdlib.h>

#include "../../support/kernel_abi.h"
#include "../core/model.h"
#include "linked.h"

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)context, (void)settings, (void)error;
  *device = NULL;
  snprintf(info->name, sizeof info->name, "%s", cpu_architecture);
  snprintf(info->version, sizeof info->version, "%u", FMT_VERSION);
  return INTA_OK;
}

#ifdef __wasm__
static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  (void)device;
  for (const inta_linked_blob *linked = inta_linked_blobs; linked->name; linked++) {
    const size_t start = 4 * linked->count, length = strlen(linked->name);
    if (start + length <= blob->size && !memcmp(blob->data + start, linked->name, length))
      return *program = (void *)linked, INTA_OK;
  }
  return inta_fail(error, INTA_DEVICE_FAILED, "its code is not linked in");
}

static void unload(void *device, void *program) { (void)device, (void)program; }
static inta_entry *entry_of(const inta_linked_blob *linked, uint32_t index) { return linked->entries[index]; }

#else
typedef struct {
  inta_image image;
  bool mapped;
} loaded_image;

static const char *linked_copy(const inta_blob *blob) {
#ifdef INTA_LINKED
  for (const inta_image *linked = inta_linked_images; linked->code; linked++)
    if (linked->size == blob->size && !memcmp(linked->code, blob->data, blob->size)) return linked->code;
#endif
  return (void)blob, NULL;
}

static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  (void)device;
  loaded_image *loaded = malloc(sizeof *loaded);
  if (!loaded) return out_of_memory(error);
  const char *linked = linked_copy(blob);
  *loaded = (loaded_image){{linked ? linked : os_map_code(blob->data, blob->size), blob->size}, !linked};
  if (!loaded->image.code) {
    free(loaded);
    return inta_fail(error, INTA_DEVICE_FAILED, "memory cannot be made executable");
  }
  *program = loaded;
  return INTA_OK;
}

static void unload(void *device, void *program) {
  (void)device;
  loaded_image *loaded = program;
  if (loaded->mapped) os_unmap(loaded->image.code, loaded->image.size);
  free(loaded);
}

static inta_entry *entry_of(const inta_image *image, uint32_t index) {
  return (inta_entry *)(uintptr_t)(image->code + ((const int32_t *)image->code)[index]);
}
#endif

/* `device` is the table of linked-in entries, where there is one. Generated code carries no type signatures. */
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static inta_status submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)event, (void)error;
  inta_entry *entry = device ? ((inta_entry *const *)device)[call->entry] : entry_of(call->program, call->entry);
  entry(call->frame);
  return INTA_OK;
}

const inta_driver inta_cpu_driver = {
    .hal_version = INTA_HAL_VERSION,
    .name = FMT_NATIVE_DRIVER,
    .probe = probe,
    .load = load,
    .unload = unload,
    .submit = submit,
};
