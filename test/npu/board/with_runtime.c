/* Gives the firmware harness a model that is an artifact in flash, run by the C runtime. It has one input and output. */
#include <intarsia.h>

#include "ports.h"

__asm__(".section .rodata\n.balign 64\nartifact: .incbin \"model.inta\"\nartifact_end:\n.text");
extern const uint8_t artifact[], artifact_end[];
extern unsigned npu_jobs_done;
extern char bss_end[];

void *_sbrk(int more) {
  static size_t used;
  return bss_end + (used += (size_t)more) - more;
}

static _Alignas(8) uint8_t x[INPUT_BYTES], y[OUTPUT_BYTES];
void *model_input_0(void) { return x; }
void *model_output_0(void) { return y; }

const char *model_run(void) {
  static inta_error error;
  inta_model *model;
  inta_session *session;
  inta_tensor input = {x, sizeof x, INTA_INT8, INPUT_RANK, {INPUT_SHAPE}}, output = {.data = y, .capacity = sizeof y};
  if (inta_model_from_memory(artifact, (size_t)(artifact_end - artifact), NULL, &model, &error) ||
      inta_session_create(model, NULL, &session, &error) || inta_run(session, &input, &output, &error))
    return error.message;
  return npu_jobs_done == EXPECTED_JOBS ? NULL : "The NPU did not do its share.";
}
