/* Runs each region on a server, by the Open Inference Protocol with binary tensors. See docs/remote.md.
   libcurl is found at run time, and streams straight from and into the call's tensors. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#include "../include/intarsia_hal.h"

#define BLOB_MAGIC "intarsia remote 1"
#define JSON_LENGTH "Inference-Header-Content-Length:"
enum { DEFAULT_TIMEOUT_MS = 10000, MAX_JSON = 1 << 18, MAX_LINE = 4096, HTTP_OK = 200 };

/* The part of libcurl's stable ABI that is used here, so that building needs none of its headers. */
enum {
  CURLOPT_POST = 47, CURLOPT_HTTPGET = 80, CURLOPT_NOSIGNAL = 99, CURLOPT_TIMEOUT_MS = 155, CURLOPT_PROTOCOLS = 181,
  CURLOPT_WRITEDATA = 10001, CURLOPT_URL = 10002, CURLOPT_PROXY = 10004, CURLOPT_READDATA = 10009,
  CURLOPT_HTTPHEADER = 10023, CURLOPT_HEADERDATA = 10029, CURLOPT_CAINFO = 10065, CURLOPT_CAPATH = 10097,
  CURLOPT_SEEKDATA = 10168, CURLOPT_WRITEFUNCTION = 20011, CURLOPT_READFUNCTION = 20012,
  CURLOPT_HEADERFUNCTION = 20079, CURLOPT_SEEKFUNCTION = 20167, CURLOPT_POSTFIELDSIZE_LARGE = 30120,
  CURLINFO_RESPONSE_CODE = 0x200002, CURLPROTO_HTTP_AND_HTTPS = 3, CURL_GLOBAL_DEFAULT = 3, CURLE_WRITE_ERROR = 23,
};

static struct {
  int (*global_init)(long flags);
  const char *(*version)(void);
  void *(*easy_init)(void);
  int (*easy_setopt)(void *handle, int option, ...);
  int (*easy_perform)(void *handle);
  int (*easy_getinfo)(void *handle, int info, ...);
  const char *(*easy_strerror)(int code);
  void (*easy_cleanup)(void *handle);
  void *(*slist_append)(void *list, const char *line);
  void (*slist_free_all)(void *list);
  bool ready;
} curl;

static void find_curl(void) {
  static const char *const names[] = {"libcurl.so.4", "libcurl-gnutls.so.4", "libcurl.so", "libcurl.4.dylib"};
  void *library = NULL;
  for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++) library = dlopen(names[i], RTLD_NOW);
#define FIND(name) (curl.name = (__typeof__(curl.name))dlsym(library, "curl_" #name))
  curl.ready = library && FIND(global_init) && FIND(version) && FIND(easy_init) && FIND(easy_setopt) &&
               FIND(easy_perform) && FIND(easy_getinfo) && FIND(easy_strerror) && FIND(easy_cleanup) &&
               FIND(slist_append) && FIND(slist_free_all) && !curl.global_init(CURL_GLOBAL_DEFAULT);
}

/* Some releases of libcurl let a write to a dead TLS connection raise SIGPIPE, which would end the application.
   So the calling thread blocks that signal around libcurl, and then discards any that came. */
static sigset_t block_sigpipe(void) {
  sigset_t pipe, before;
  sigemptyset(&pipe), sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  return before;
}

static void discard_sigpipe(sigset_t before) {
  sigset_t pipe, pending;
  int taken;
  sigemptyset(&pipe), sigaddset(&pipe, SIGPIPE);
  if (!sigismember(&before, SIGPIPE) && !sigpending(&pending) && sigismember(&pending, SIGPIPE)) sigwait(&pipe, &taken);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* One half of the server's. The strings lie in the blob, after its magic, each ended by a zero. */
typedef struct {
  const char *model, *version, *request;
  void *headers;
} half;

/* One exchange. Each body is JSON, and then the bytes of each tensor. */
typedef struct {
  const char *request;
  const inta_argument *inputs, *outputs;
  uint32_t input_count, output_count;
  size_t sent, received, json_size; /* the last is the answer's: all of its body, unless a header says less */
} exchange;

typedef struct {
  void *handle;
  char url[MAX_LINE / 2], authorization[MAX_LINE];
  long timeout_ms;
  exchange now;
  char json[MAX_JSON + 1];
} server;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t total_size(const inta_argument *tensors, uint32_t count) {
  size_t total = 0;
  while (count--) total += tensors[count].size;
  return total;
}

/* Where byte `at` of the tensors, laid end to end, is. Shortens `*size` to what follows it in one piece. */
static char *tensor_bytes(const inta_argument *tensors, uint32_t count, size_t at, size_t *size) {
  for (; count; at -= tensors->size, tensors++, count--)
    if (at < tensors->size) {
      *size = least(*size, tensors->size - at);
      return (char *)tensors->buffer->host + tensors->offset + at;
    }
  return NULL;
}

static size_t send_body(char *target, size_t item, size_t items, void *context) {
  exchange *e = &((server *)context)->now;
  size_t room = item * items, done = 0, json_size = strlen(e->request);
  while (done < room) {
    size_t size = e->sent < json_size ? least(room - done, json_size - e->sent) : room - done;
    const char *source = e->sent < json_size ? e->request + e->sent
                                             : tensor_bytes(e->inputs, e->input_count, e->sent - json_size, &size);
    if (!source) break;
    memcpy(target + done, source, size);
    done += size, e->sent += size;
  }
  return done;
}

/* libcurl starts again when the server has closed an idle connection. */
static int rewind_body(void *context, int64_t offset, int origin) {
  ((server *)context)->now.sent = (size_t)offset;
  return origin != SEEK_SET;
}

static size_t receive_header(char *line, size_t item, size_t items, void *context) {
  size_t size = item * items, name = strlen(JSON_LENGTH);
  char digits[24] = {0};
  if (size > name && !strncasecmp(line, JSON_LENGTH, name)) {
    memcpy(digits, line + name, least(size - name, sizeof digits - 1));
    ((server *)context)->now.json_size = strtoul(digits, NULL, 10);
  }
  return size;
}

/* Stops the transfer at the first byte that there is no place for. */
static size_t receive_body(char *source, size_t item, size_t items, void *context) {
  server *s = context;
  exchange *e = &s->now;
  size_t given = item * items, done = 0;
  while (done < given && e->json_size <= MAX_JSON) {
    size_t size = e->received < e->json_size ? least(given - done, e->json_size - e->received) : given - done;
    char *target = e->received < e->json_size
                       ? s->json + e->received
                       : tensor_bytes(e->outputs, e->output_count, e->received - e->json_size, &size);
    if (!target) break;
    memcpy(target, source + done, size);
    done += size, e->received += size;
  }
  return done;
}

/* Asks for `action` on a half. Afterwards `s->json` is the start of the answer, as printable text. */
static inta_status perform(server *s, const half *h, const char *action, long timeout_ms, inta_error *error) {
  char url[MAX_LINE];
  snprintf(url, sizeof url, "%s/v2/models/%s/versions/%s/%s", s->url, h->model, h->version, action);
  curl.easy_setopt(s->handle, CURLOPT_URL, url);
  curl.easy_setopt(s->handle, CURLOPT_HTTPHEADER, h->headers);
  curl.easy_setopt(s->handle, CURLOPT_TIMEOUT_MS, timeout_ms);
  s->now.json_size = MAX_JSON;
  const sigset_t signals = block_sigpipe();
  int code = curl.easy_perform(s->handle);
  discard_sigpipe(signals);

  size_t text = s->now.json_size <= MAX_JSON ? least(s->now.received, s->now.json_size) : 0;
  for (s->json[text] = 0; text--;)
    if (s->json[text] < ' ' || s->json[text] > '~') s->json[text] = ' ';
  long status = 0;
  curl.easy_getinfo(s->handle, CURLINFO_RESPONSE_CODE, &status);
  if (code == CURLE_WRITE_ERROR) return inta_fail(error, INTA_DEVICE_FAILED, "the server's answer is too long");
  if (code) return inta_fail(error, INTA_DEVICE_LOST, "no answer from the server: %s", curl.easy_strerror(code));
  if (status != HTTP_OK) return inta_fail(error, INTA_DEVICE_FAILED, "the server answered %ld %.200s", status, s->json);
  return INTA_OK;
}

/* Whether the answer is from this half, and holds the outputs y0, y1, ... in that order and at their sizes. */
static bool is_the_answer(const server *s, const half *h) {
  const exchange *e = &s->now;
  const char *rest = strstr(s->json, h->version) ? s->json : NULL;
  for (uint32_t i = 0; rest && i < e->output_count; i++) {
    char name[16];
    snprintf(name, sizeof name, "\"y%u\"", (unsigned)i);
    rest = strstr(rest, name);
  }
  return rest && e->received == e->json_size + total_size(e->outputs, e->output_count);
}

static inta_status remote_submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)event;
  server *s = device;
  const half *h = call->program;
  s->now = (exchange){.request = h->request, .inputs = call->arguments, .input_count = call->input_count,
                      .outputs = call->arguments + call->input_count, .output_count = call->output_count};
  int64_t size = strlen(h->request) + total_size(call->arguments, call->input_count);
  curl.easy_setopt(s->handle, CURLOPT_POST, 1L);
  curl.easy_setopt(s->handle, CURLOPT_POSTFIELDSIZE_LARGE, size);
  long timeout_ms = call->timeout_us ? (long)(call->timeout_us / 1000 + 1) : s->timeout_ms;
  if (perform(s, h, "infer", timeout_ms, error)) return error->status;
  if (is_the_answer(s, h)) return INTA_OK;
  return inta_fail(error, INTA_DEVICE_FAILED, "the server's answer is not this region's outputs");
}

static void remote_unload(void *device, void *program) {
  (void)device;
  curl.slist_free_all(((half *)program)->headers);
  free(program);
}

static bool add_headers(const server *s, half *h) {
  char length[64];
  snprintf(length, sizeof length, JSON_LENGTH " %zu", strlen(h->request));
  /* An empty `Expect` saves the round trip in which libcurl would ask leave to send a large body. */
  const char *lines[] = {length, "Content-Type: application/octet-stream", "Expect:", s->authorization};
  for (size_t i = 0; i < sizeof lines / sizeof *lines && *lines[i]; i++) {
    void *longer = curl.slist_append(h->headers, lines[i]);
    if (!longer) return false;
    h->headers = longer;
  }
  return true;
}

static inta_status remote_load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  server *s = device;
  const char *fields[4], *at = (const char *)blob->data, *end = at + blob->size;
  for (size_t i = 0; i < 4 && at; i++)
    if ((at = memchr(fields[i] = at, 0, end - at))) at++;
  if (!at || strcmp(fields[0], BLOB_MAGIC))
    return inta_fail(error, INTA_DEVICE_FAILED, "its blob is not one that this runtime reads");
  half *h = calloc(1, sizeof *h);
  if (!h) return inta_fail(error, INTA_DEVICE_FAILED, "out of memory");
  *h = (half){.model = fields[1], .version = fields[2], .request = fields[3]};
  s->now = (exchange){0};
  curl.easy_setopt(s->handle, CURLOPT_HTTPGET, 1L);
  inta_status status = add_headers(s, h) ? perform(s, h, "ready", s->timeout_ms, error)
                                         : inta_fail(error, INTA_DEVICE_FAILED, "out of memory");
  if (status) remote_unload(s, h);
  else *program = h;
  return status;
}

static const char *setting(const char *const *settings, const char *key, const char *variable) {
  const char *value = inta_setting(settings, key);
  if (!value) value = getenv(variable);
  return value && *value ? value : NULL;
}

static inta_status configure(server *s, const char *const *settings, inta_error *error) {
  const char *url = setting(settings, "remote.url", "INTARSIA_REMOTE_URL");
  const char *token = setting(settings, "remote.token", "INTARSIA_TOKEN");
  const char *timeout = inta_setting(settings, "remote.timeout_ms");
  size_t length = url ? strlen(url) : 0;
  if (!url || length >= sizeof s->url || (strncmp(url, "http://", 7) && strncmp(url, "https://", 8)))
    return inta_fail(error, INTA_DEVICE_LOST, "set remote.url or INTARSIA_REMOTE_URL to its http(s):// address");
  memcpy(s->url, url, length - (url[length - 1] == '/'));
  if (token && (strlen(token) > MAX_LINE - 64 || strpbrk(token, "\r\n")))
    return inta_fail(error, INTA_DEVICE_LOST, "remote.token is not one line of up to %d bytes", MAX_LINE - 64);
  if (token) snprintf(s->authorization, sizeof s->authorization, "Authorization: Bearer %s", token);
  char *rest = "";
  s->timeout_ms = timeout ? strtol(timeout, &rest, 10) : DEFAULT_TIMEOUT_MS;
  if (*rest || s->timeout_ms <= 0) return inta_fail(error, INTA_DEVICE_LOST, "remote.timeout_ms is not a count");
  if (!(s->handle = curl.easy_init())) return inta_fail(error, INTA_DEVICE_LOST, "libcurl did not start");

  /* Tensors go where the application says: through no proxy that merely happens to be in the environment. */
  const char *proxy = inta_setting(settings, "remote.proxy"), *authority = inta_setting(settings, "remote.ca_file");
  curl.easy_setopt(s->handle, CURLOPT_PROXY, proxy ? proxy : "");
  if (authority) {
    curl.easy_setopt(s->handle, CURLOPT_CAINFO, authority);
    curl.easy_setopt(s->handle, CURLOPT_CAPATH, NULL); /* The system's folder would be trusted as well. */
  }
  curl.easy_setopt(s->handle, CURLOPT_PROTOCOLS, (long)CURLPROTO_HTTP_AND_HTTPS);
  curl.easy_setopt(s->handle, CURLOPT_NOSIGNAL, 1L);
#define CALLBACK(name, function) \
  curl.easy_setopt(s->handle, CURLOPT_##name##FUNCTION, function), curl.easy_setopt(s->handle, CURLOPT_##name##DATA, s)
  CALLBACK(READ, send_body), CALLBACK(SEEK, rewind_body);
  CALLBACK(HEADER, receive_header), CALLBACK(WRITE, receive_body);
  return INTA_OK;
}

static inta_status remote_probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                                inta_error *error) {
  (void)context;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_curl);
  if (!curl.ready) return inta_fail(error, INTA_DEVICE_LOST, "libcurl is missing: install the package libcurl4");
  server *s = calloc(1, sizeof *s);
  if (!s) return inta_fail(error, INTA_DEVICE_LOST, "out of memory");
  if (configure(s, settings, error)) return free(s), error->status;
  snprintf(info->name, sizeof info->name, "inference server");
  sscanf(curl.version(), "libcurl/%127s", info->version);
  *device = s;
  return INTA_OK;
}

static void remote_close(void *device) {
  const sigset_t signals = block_sigpipe();
  curl.easy_cleanup(((server *)device)->handle);
  discard_sigpipe(signals);
  free(device);
}

const inta_driver inta_remote_driver = {
    .hal_version = INTA_HAL_VERSION, .name = "remote",
    .probe = remote_probe, .close = remote_close, .load = remote_load, .unload = remote_unload, .submit = remote_submit,
};
