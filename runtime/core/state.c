/* Holds a session's state. Runs change it in place, and keep what they overwrite in a journal in case they fail. */
#include <stdlib.h>

#include "session.h"

/* In the journal, each note follows the bytes that it describes, so that the journal can be read backward. */
typedef struct {
  uint64_t offset, size;
} note;

static uint64_t padded(uint64_t size) { return (size + 7) & -(uint64_t)8; }

bool state_create(inta_session *s) {
  const inta_model *model = s->model;
  state *kept = &s->state;
  if (!(kept->slots = calloc(model->count[FMT_STATES] + 1, sizeof *kept->slots))) return false;
  for (uint32_t i = 0; i < model->count[FMT_STATES] && kept->bytes < TOO_LARGE; i++) {
    int64_t shape[INTA_MAX_RANK], bytes = largest_shape(&(scope){.model = model}, &model->states[i], shape);
    kept->slots[i] = (state_slot){.offset = kept->bytes, .size = bytes};
    kept->bytes += aligned(bytes);
    if (bytes == sizeof(int64_t) && !strcmp(model_string(model, model->states[i].name), FMT_POSITION_STATE))
      kept->position = &kept->slots[i];
  }
  if (!model->count[FMT_ENTRY_POINTS]) kept->journal_bytes = kept->bytes + sizeof(note);
  for (uint32_t i = 0; i < model->count[FMT_ENTRY_POINTS]; i++)
    kept->journal_bytes = larger(kept->journal_bytes, model->entry_points[i].journal_bytes);
  return (kept->data = os_allocate(kept->bytes)) && (kept->journal = os_allocate(kept->journal_bytes));
}

void state_destroy(state *kept) {
  os_free(kept->data);
  os_free(kept->journal);
  free(kept->slots);
}

static bool record(state *kept, uint64_t offset, uint64_t size) {
  if (!within(kept->journal_used, padded(size) + sizeof(note), kept->journal_bytes)) return false;
  uint8_t *end = kept->journal + kept->journal_used;
  memcpy(end, kept->data + offset, size);
  *(note *)(end + padded(size)) = (note){offset, size};
  /* A child that is forked now must find either all of this record or none. */
  atomic_thread_fence(memory_order_release);
  kept->journal_used += padded(size) + sizeof(note);
  atomic_thread_fence(memory_order_release);
  return true;
}

void state_preserve(inta_frame *frame, const void *data, size_t size) {
  state *kept = &((inta_session *)frame)->state;
  const uint64_t offset = (uintptr_t)data - (uintptr_t)kept->data;
  if (!within(offset, size, kept->bytes) || !record(kept, offset, size)) frame->fault = -1;
}

inta_status state_save(state *kept, uint32_t index, inta_error *error) {
  state_slot *slot = &kept->slots[index];
  if (slot->saved_in != kept->run && !record(kept, slot->offset, slot->size))
    return corrupted(error, "its journal is too small");
  slot->saved_in = kept->run;
  return INTA_OK;
}

void state_begin(inta_session *s) {
  s->state.run++;
  /* The plans of version 1 do not say what they write. */
  if (!s->model->count[FMT_ENTRY_POINTS]) record(&s->state, 0, s->state.bytes);
}

void state_commit(state *kept) { kept->journal_used = 0; }

void state_roll_back(state *kept) {
  kept->changes += kept->journal_used > 0;
  while (kept->journal_used) {
    const note *last = (const note *)(kept->journal + kept->journal_used) - 1;
    memcpy(kept->data + last->offset, (const uint8_t *)last - padded(last->size), last->size);
    kept->journal_used -= padded(last->size) + sizeof(note);
  }
}

void inta_session_reset(inta_session *s) {
  state_commit(&s->state);
  memset(s->state.data, 0, s->state.bytes);
  s->state.changes++;
}

/* Returns the position counter, after rolling back any run that a fork interrupted. */
static int64_t *position_of(state *kept) {
  state_roll_back(kept);
  return kept->position ? (int64_t *)(kept->data + kept->position->offset) : NULL;
}

int64_t inta_session_position(inta_session *s) {
  const int64_t *position = position_of(&s->state);
  return position ? *position : -1;
}

inta_status inta_session_rewind(inta_session *s, int64_t earlier, inta_error *error) {
  int64_t *position = position_of(&s->state);
  if (!position)
    return inta_fail(error, INTA_UNSUPPORTED,
                     "This model's state is not a cache of positions, so it cannot be rewound. Reset the session.");
  if (earlier < 0 || earlier > *position)
    return inta_fail(error, INTA_BAD_ARGUMENT, "The session cannot rewind to %lld. Give a position from 0 to %lld.",
                     (long long)earlier, (long long)*position);
  *position = earlier;
  return INTA_OK;
}
