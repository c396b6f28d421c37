/* intarsia-run: runs and times an artifact on a device. It uses the public header alone, as an application would. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
#include <locale.h>
#include <windows.h>
#endif

#include "intarsia.h"

static const char USAGE[] =
    "Usage: intarsia-run ARTIFACT [INPUT.npy]... [-o PREFIX] [--runs N] [--seconds S] [--threads N] [--no-fallback]\n"
    "                    [--entry NAME] [--profile FILE]\n"
    "Takes a file for each input in order, or none to run on zeros. Writes output i to PREFIXi.npy.\n"
    "Runs at least N times and for at least S seconds. --profile writes each run's times, for `intarsia inspect`.\n";
static const char MAGIC[] = "\x93NUMPY\x01";
enum { PRELUDE = 10, ALIGNMENT = 64, MOST_RUNS = 1 << 24, MOST_TIMED_RUNS = 1 << 16, MOST_PROFILED_RUNS = 64 };

static _Noreturn void fail(const char *subject, const char *reason) {
  fprintf(stderr, "Error: %s%s%s\n", subject, *subject ? ": " : "", reason);
  exit(1);
}

/* Returns zeros that last until the program ends. Android has no aligned_alloc before API 28. */
static void *allocate(size_t size) {
  char *data = size > SIZE_MAX / 2 ? NULL : malloc(size + ALIGNMENT);
  if (!data) fail("", "There is not enough memory.");
  return memset(data + -(uintptr_t)data % ALIGNMENT, 0, size);
}

static char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  long length = file && (getc(file), !ferror(file)) && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
  if (length < 0) fail(path, strerror(errno));
  char *data = allocate((*size = length) + 1);
  rewind(file);
  if (fread(data, 1, *size, file) != *size) fail(path, "it cannot be read as a file.");
  fclose(file);
  return data;
}

/* Writes the start of a .npy header, up to its shape. */
static int describe(char *text, inta_type type) {
  const char kind = *inta_type_name(type);
  const size_t size = inta_type_size(type);
  return sprintf(text, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (", size == 1 ? '|' : '<', kind, size);
}

static void read_npy(const char *path, inta_tensor *tensor) {
  size_t size;
  char *file = read_file(path, &size), expected[80];
  const size_t length = describe(expected, tensor->type);
  if (size < PRELUDE || memcmp(file, MAGIC, sizeof MAGIC)) fail(path, "it is not a .npy file. Save it with numpy.save.");
  const size_t start = PRELUDE + (unsigned char)file[8] + 256 * (unsigned char)file[9];
  if (start > size || strncmp(file + PRELUDE, expected, length)) {
    sprintf(expected, "it must hold %s, in row-major order.", inta_type_name(tensor->type));
    fail(path, expected);
  }
  tensor->rank = 0;
  for (char *at = file + PRELUDE + length; *at >= '0' && *at <= '9' && tensor->rank < INTA_MAX_RANK;) {
    tensor->shape[tensor->rank++] = strtoll(at, &at, 10);
    at += strspn(at, ", ");
  }
  tensor->capacity = size - start;
  tensor->data = memmove(file, file + start, tensor->capacity);
}

static void write_npy(const char *prefix, uint32_t index, const inta_tensor *tensor) {
  char header[512], *path = allocate(strlen(prefix) + 16);
  size_t length = describe(header, tensor->type), size = inta_type_size(tensor->type);
  for (uint32_t axis = 0; axis < tensor->rank; size *= tensor->shape[axis++])
    length += sprintf(header + length, "%lld,", (long long)tensor->shape[axis]);
  length += sprintf(header + length, ")}%*s\n", (int)(ALIGNMENT - (PRELUDE + length + 3) % ALIGNMENT), "");
  sprintf(path, "%s%u.npy", prefix, (unsigned)index);
  FILE *file = fopen(path, "wb");
  if (!file) fail(path, strerror(errno));
  fwrite(MAGIC, 1, sizeof MAGIC, file);
  fprintf(file, "%c%c%s", (int)length % 256, (int)length / 256, header);
  if (fwrite(tensor->data, 1, size, file) != size || fclose(file)) fail(path, strerror(errno));
}

/* Makes an entry's tensors. They are read from `files`, or else are zeros at their largest sizes. */
static inta_tensor *tensors(const inta_model *model, uint32_t entry, inta_role role, char **files) {
  const uint32_t count = inta_model_entry_tensor_count(model, entry, role);
  inta_tensor *all = allocate(count * sizeof *all);
  for (uint32_t i = 0; i < count; i++) {
    inta_tensor_info info;
    inta_model_entry_tensor(model, entry, role, i, &info);
    all[i] = (inta_tensor){.capacity = info.most_bytes, .type = info.type, .rank = info.rank};
    memcpy(all[i].shape, info.most, sizeof info.most);
    if (files) read_npy(files[i], &all[i]);
    else all[i].data = allocate(info.most_bytes);
  }
  return all;
}

#ifdef _WIN32
static double now_us(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart * 1e6 / rate.QuadPart;
}

/* Windows gives `main` its arguments in a code page that may lack their letters. This gives them all in UTF-8. */
static char **utf8_arguments(int *count) {
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), count);
  char **arguments = allocate(*count * sizeof *arguments);
  for (int i = 0; i < *count; i++) {
    const int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
    WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, arguments[i] = allocate(size), size, NULL, NULL);
  }
  setlocale(LC_CTYPE, ".UTF8"); /* The C library then takes such paths too. */
  return arguments;
}
#else
static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}
#endif

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void note_fallback(void *user, const inta_span *span) {
  (void)user;
  fprintf(stderr, "Note: %s left %s for the CPU: %s\n", span->region, span->backend, span->cause);
}

static void write_json_text(FILE *file, const char *text) {
  if (!text) return (void)fputs("null,", file);
  for (putc('"', file); *text; text++)
    fprintf(file, (unsigned char)*text < ' ' || strchr("\"\\", *text) ? "\\u%04x" : "%c", *text);
  fputs("\",", file);
}

/* The profile is written under another name until it is whole. docs/systems.md gives its layout. */
static FILE *begin_profile(const char *partial, const inta_model *model) {
  size_t size;
  const char *report = inta_model_report(model, &size);
  FILE *file = fopen(partial, "wb");
  if (!file) fail(partial, strerror(errno));
  fprintf(file, "{\"intarsia_profile\":1,\"report\":%.*s,\"runs\":[", (int)size, report);
  return file;
}

static void profile_run(FILE *file, const inta_record *run, int is_first) {
  fputs(is_first ? "\n[" : ",\n[", file);
  write_json_text(file, run->plan);
  fprintf(file, "%lld,%llu,%u,%u,[", (long long)run->duration_ns, (unsigned long long)run->bytes_copied,
          (unsigned)run->fallbacks, (unsigned)run->spans_dropped);
  for (const inta_span *span = run->spans; span < run->spans + run->span_count; span++) {
    fputs(span == run->spans ? "[" : ",[", file);
    write_json_text(file, span->region);
    write_json_text(file, span->backend);
    write_json_text(file, span->cause);
    fprintf(file, "%lld,%lld,%d,%u]", (long long)span->start_ns, (long long)span->duration_ns, (int)span->launch,
            (unsigned)span->tasks);
  }
  fputs("]]", file);
}

static void end_profile(FILE *file, const char *partial, const char *path) {
  if (fputs("]}\n", file) < 0 || ferror(file) || fclose(file)) fail(partial, strerror(errno));
#ifdef _WIN32 /* where renaming replaces no file */
  remove(path);
#endif
  if (rename(partial, path)) fail(path, strerror(errno));
}

int main(int argc, char **argv) {
#ifdef _WIN32
  argv = utf8_arguments(&argc);
#endif
  inta_session_options options = {.on_fallback = note_fallback};
  const char *prefix = NULL, *profile = NULL, *entry_name = NULL;
  int least_runs = 1, paths = 0;
  double seconds = 0;
  for (int i = 1; i < argc; i++) {
    if (!strcmp(argv[i], "-o") && i + 1 < argc) prefix = argv[++i];
    else if (!strcmp(argv[i], "--runs") && i + 1 < argc) least_runs = atoi(argv[++i]);
    else if (!strcmp(argv[i], "--seconds") && i + 1 < argc) seconds = atof(argv[++i]);
    else if (!strcmp(argv[i], "--entry") && i + 1 < argc) entry_name = argv[++i];
    else if (!strcmp(argv[i], "--profile") && i + 1 < argc) profile = argv[++i];
    else if (!strcmp(argv[i], "--threads") && i + 1 < argc) options.threads = atoi(argv[++i]) ?: -1;
    else if (!strcmp(argv[i], "--no-fallback")) options.no_fallback = 1;
    else if (*argv[i] == '-') return fputs(USAGE, stderr), 2;
    else argv[paths++] = argv[i];
  }
  if (!paths || least_runs < 1 || least_runs > MOST_RUNS || (int)options.threads < 0) return fputs(USAGE, stderr), 2;
  options.profile = profile != NULL;
  /* The first run only warms the caches, so a profile needs more. */
  if (profile && least_runs < 3) least_runs = 3;

  inta_error error;
  inta_model *model;
  inta_session *session;
#ifdef __wasm__ /* where the runtime has no files */
  size_t size;
  const char *artifact = read_file(argv[0], &size);
  if (inta_model_from_memory(artifact, size, NULL, &model, &error)) fail(argv[0], error.message);
#else
  if (inta_model_open(argv[0], NULL, &model, &error)) fail("", error.message);
#endif
  if (inta_session_create(model, &options, &session, &error)) fail(argv[0], error.message);
  uint32_t entry = 0;
  if (entry_name && inta_model_find_entry(model, entry_name, &entry, &error)) fail(argv[0], error.message);
  if (paths > 1 && paths - 1u != inta_model_entry_tensor_count(model, entry, INTA_INPUT))
    fail(argv[0], "give one .npy file for each of its inputs, or none.");
  const inta_tensor *inputs = tensors(model, entry, INTA_INPUT, paths > 1 ? argv + 1 : NULL);
  inta_tensor *outputs = tensors(model, entry, INTA_OUTPUT, NULL);

  char *partial = profile ? strcat(strcpy(allocate(strlen(profile) + sizeof ".partial"), profile), ".partial") : NULL;
  FILE *file = profile ? begin_profile(partial, model) : NULL;
  double *times = allocate((least_runs + MOST_TIMED_RUNS) * sizeof *times), profiled_at = 0;
  const double end = now_us() + seconds * 1e6;
  int runs = 0;
  for (; runs < least_runs || (runs < MOST_TIMED_RUNS && now_us() < end); runs++) {
    inta_session_reset(session);
    const double start = now_us();
    if (inta_run_entry(session, entry, inputs, outputs, &error)) fail("", error.message);
    times[runs] = now_us() - start;
    /* Runs that only fill the time are sampled evenly, to keep the file small. */
    if (file && (runs < least_runs || start > profiled_at + seconds * 1e6 / MOST_PROFILED_RUNS)) {
      profile_run(file, inta_session_last_run(session), runs == 0);
      profiled_at = start;
    }
  }
  if (file) end_profile(file, partial, profile);
  qsort(times, runs, sizeof *times, ascending);
  printf("plan %s: median %.1f us, least %.1f us, of %d\n", inta_session_last_run(session)->plan, times[runs / 2],
         times[0], runs);
  for (uint32_t i = 0; prefix && i < inta_model_entry_tensor_count(model, entry, INTA_OUTPUT); i++)
    write_npy(prefix, i, &outputs[i]);
  inta_session_destroy(session);
  inta_model_close(model);
  return 0;
}
