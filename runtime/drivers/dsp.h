/* Declares the emulator's process, and the memory that is shared with it. */
#ifndef INTARSIA_DSP_H
#define INTARSIA_DSP_H

#include <sys/types.h>

#include "../include/intarsia_hal.h"

/* A file in memory, mapped here. A vector load may reach into the margin on either side of its `data`. */
typedef struct {
  int file;
  uint8_t *data;
  uint32_t file_size;
} dsp_memory;

inta_status dsp_memory_create(dsp_memory *, size_t size, inta_error *);
void dsp_memory_destroy(dsp_memory *);

/* Returns a file in memory that holds these bytes, or -1. */
int dsp_file_of(const void *bytes, size_t size);

typedef struct {
  pid_t id;    /* 0 while there is no process */
  int channel; /* the socket that is the process's standard input and output */
} dsp_process;

enum { DSP_FIRST_FILE = 3, DSP_MAX_FILES = 3 };

/* The process gets `files` under the numbers from DSP_FIRST_FILE on. Each failure is INTA_DEVICE_LOST. */
inta_status dsp_start(dsp_process *, const char *emulator, const char *argument, const int *files, int count,
                      inta_error *);
inta_status dsp_send(dsp_process *, const void *bytes, size_t size, inta_error *);
/* Waits for exactly `size` bytes, for ever if `timeout_us` is 0. After a failure the process is gone. */
inta_status dsp_receive(dsp_process *, void *bytes, size_t size, int64_t timeout_us, inta_error *);
void dsp_stop(dsp_process *);

#endif
