/* Loads and runs "blob" with each word of its header changed in turn. The sanitizers see any stray access. */
#include <intarsia_hal.h>
#include <stdlib.h>

#include "ports.h"

extern const inta_driver inta_npu_driver;

static inta_status run(const uint8_t *data, size_t size) {
  static _Alignas(64) uint8_t x[INPUT_BYTES], y[OUTPUT_BYTES], room[SPACE_BYTES];
  FILE *inputs = fopen("inputs", "rb");
  if (fread(x, sizeof x, 1, inputs) != 1 || fclose(inputs)) abort();
  const inta_buffer buffers[] = {{NULL, x, sizeof x}, {NULL, y, sizeof y}, {NULL, room, sizeof room}};
  const inta_argument arguments[] = {{&buffers[0], 0, sizeof x}, {&buffers[1], 0, sizeof y}};
  inta_call call = {.input_count = 1, .output_count = 1, .arguments = arguments, .space = &buffers[2]};
  inta_error error;
  if (inta_npu_driver.load(NULL, &(inta_blob){.data = data, .size = size}, &call.program, &error)) return error.status;
  return inta_npu_driver.submit(NULL, &call, NULL, &error);
}

int main(void) {
  enum { HEADER_WORDS = 16 + 2 * 3, UNREAD_FIRST = 6, UNREAD_LAST = 9 };
  uint32_t *blob = aligned_alloc(32, BLOB_BYTES);
  FILE *file = fopen("blob", "rb");
  if (fread(blob, BLOB_BYTES, 1, file) != 1 || fclose(file) || run((uint8_t *)blob, BLOB_BYTES)) return 1;
  for (int word = 0; word < HEADER_WORDS; word++) {
    const uint32_t sound = blob[word], wrong[] = {0x7fffffe0, 0xffffffe0, 0xffffffff};
    for (int i = 0; i < 3 && (word < UNREAD_FIRST || word > UNREAD_LAST); i++) {
      blob[word] = wrong[i];
      if (!run((uint8_t *)blob, BLOB_BYTES)) return printf("Word %d may be %#x.\n", word, wrong[i]);
    }
    blob[word] = sound;
  }
  const int is_refused = run((uint8_t *)blob, 40) && run((uint8_t *)blob + 4, BLOB_BYTES - 4);
  free(blob);
  return !is_refused;
}
