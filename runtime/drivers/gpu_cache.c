/* Builds an OpenCL program, or reads it from the cache. A missing or damaged cache only costs a build. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu.h"

#ifdef _WIN32
#define mkdir(path, mode) mkdir(path)
#endif

#define OPTIONS "-cl-std=CL1.2 -w"

typedef struct {
  uint64_t size, checksum;
} cached_header;

/* The digest is FNV-1a. */
#define NO_BYTES UINT64_C(0xcbf29ce484222325)
static uint64_t digest(uint64_t state, const void *data, size_t size) {
  for (const uint8_t *byte = data; size--; byte++) state = (state ^ *byte) * UINT64_C(0x100000001b3);
  return state;
}

void cl_choose_cache(cl_device *cl, const char *const *settings, const char *const identity[3]) {
  static const char *const HOMES[][2] = {
      {"INTARSIA_CACHE", "/opencl"}, {"XDG_CACHE_HOME", "/intarsia/opencl"}, {"HOME", "/.cache/intarsia/opencl"},
      {"LOCALAPPDATA", "/intarsia/opencl"}};
  const char *folder = inta_setting(settings, "gpu.cache"), *below = "";
  cl->identity = digest(NO_BYTES, OPTIONS, sizeof OPTIONS);
  for (int i = 0; i < 3; i++) cl->identity = digest(cl->identity, identity[i], strlen(identity[i]) + 1);
  /* PoCL keeps a cache of its own, and compiles every kernel a second time when it is asked for a binary. */
  for (size_t i = 0; !folder && !strstr(identity[2], "PoCL") && i < sizeof HOMES / sizeof *HOMES; i++)
    if (getenv(HOMES[i][0]) && *getenv(HOMES[i][0])) folder = getenv(HOMES[i][0]), below = HOMES[i][1];
  if (!folder || !strcmp(folder, "off")) return;
  if ((size_t)snprintf(cl->cache, sizeof cl->cache, "%s%s", folder, below) >= sizeof cl->cache) *cl->cache = 0;
}

static cl_object recall(const cl_device *cl, const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  cached_header header;
  uint8_t *binary = fread(&header, sizeof header, 1, file) == 1 && header.size >> 30 == 0 ? malloc(header.size) : NULL;
  const size_t size = binary ? fread(binary, 1, header.size, file) : 0;
  cl_object program = NULL;
  if (size && size == header.size && digest(NO_BYTES, binary, size) == header.checksum)
    program = cl->CreateProgramWithBinary(cl->context, 1, &cl->id, &size, (const uint8_t **)&binary, NULL, NULL);
  free(binary);
  fclose(file);
  if (program && cl->BuildProgram(program, 1, &cl->id, OPTIONS, NULL, NULL)) return cl->ReleaseProgram(program), NULL;
  return program;
}

static void replace_file(const char *path, const uint8_t *binary, size_t size) {
  char partial[1100];
  snprintf(partial, sizeof partial, "%s.XXXXXX", path);
  for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(partial, 0700);
  const int descriptor = mkstemp(partial);
  if (descriptor < 0) return;
  const cached_header header = {size, digest(NO_BYTES, binary, size)};
  const int whole = write(descriptor, &header, sizeof header) == sizeof header &&
                    write(descriptor, binary, size) == (ssize_t)size;
  if (close(descriptor) || !whole || rename(partial, path)) unlink(partial);
}

static void remember(const cl_device *cl, cl_object program, const char *path) {
  size_t size = 0;
  if (cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size) return;
  uint8_t *binary = malloc(size);
  if (binary && !cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL))
    replace_file(path, binary, size);
  free(binary);
}

static inta_status refuse(const cl_device *cl, cl_object program, int32_t code, inta_error *error) {
  size_t size = 0;
  cl->GetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
  char *log = calloc(size + 1, 1);
  if (log) cl->GetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
  inta_error named;
  cl_failed(&named, "build the kernels", code);
  inta_fail(error, INTA_DEVICE_FAILED, "%.100s: %s", named.message, log ? log : "");
  free(log);
  cl->ReleaseProgram(program);
  return error->status;
}

inta_status cl_build(const cl_device *cl, const char *source, size_t size, cl_object *program, inta_error *error) {
  char path[sizeof cl->cache + 32];
  const uint64_t key = digest(cl->identity, source, size);
  snprintf(path, sizeof path, "%s/%016llx", cl->cache, (unsigned long long)key);
  if (*cl->cache && (*program = recall(cl, path))) return INTA_OK;

  int32_t code;
  cl_object built = cl->CreateProgramWithSource(cl->context, 1, &source, &size, &code);
  if (!built) return cl_failed(error, "take the kernels' source", code);
  if ((code = cl->BuildProgram(built, 1, &cl->id, OPTIONS, NULL, NULL))) return refuse(cl, built, code, error);
  if (*cl->cache) remember(cl, built, path);
  *program = built;
  return INTA_OK;
}
