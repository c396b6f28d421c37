/* Runs each region on a server, by the Open Inference Protocol with binary tensors. See docs/remote.md.
   A transport moves the bytes, straight from and into the call's tensors. */
#include "remote.h"

#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>

#define BLOB_MAGIC "intarsia remote 1"
#define JSON_LENGTH "Inference-Header-Content-Length:"
enum { DEFAULT_TIMEOUT_MS = 10000, MAX_JSON = 1 << 18, MAX_LINE = 4096, HTTP_OK = 200 };

/* Names one half on the server. The strings lie in the blob, after its magic, each ended by a zero. */
typedef struct {
  const char *model, *version, *request;
} half;

/* One request and its answer. Each body is JSON, and then the bytes of each tensor. */
typedef struct {
  inta_request request; /* It comes first, so that a transport's pointer to it leads here. */
  const char *question;
  const inta_argument *inputs, *outputs;
  uint32_t input_count, output_count;
  char *json;
  size_t received, json_size; /* The answer is all JSON, unless a header says less. */
  bool is_too_long;
} exchange;

typedef struct {
  inta_transport transport;
  bool uses_curl;
  char url[MAX_LINE / 2], authorization[MAX_LINE];
  int32_t timeout_ms;
  char json[MAX_JSON + 1];
} server;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t total_size(const inta_argument *tensors, uint32_t count) {
  size_t total = 0;
  while (count--) total += tensors[count].size;
  return total;
}

/* Finds byte `at` of the tensors laid end to end, and shortens `*size` to the contiguous bytes from there. */
static char *tensor_bytes(const inta_argument *tensors, uint32_t count, size_t at, size_t *size) {
  for (; count; at -= tensors->size, tensors++, count--)
    if (at < tensors->size) {
      *size = least(*size, tensors->size - at);
      return (char *)tensors->buffer->host + tensors->offset + at;
    }
  return NULL;
}

size_t inta_request_read(const inta_request *request, size_t offset, void *target, size_t room) {
  const exchange *e = (const exchange *)request;
  size_t done = 0, json_size = strlen(e->question);
  while (done < room) {
    size_t at = offset + done, size = at < json_size ? least(room - done, json_size - at) : room - done;
    const char *source =
        at < json_size ? e->question + at : tensor_bytes(e->inputs, e->input_count, at - json_size, &size);
    if (!source) break;
    memcpy((char *)target + done, source, size);
    done += size;
  }
  return done;
}

void inta_request_take_header(inta_request *request, const char *line, size_t size) {
  exchange *e = (exchange *)request;
  const size_t name = strlen(JSON_LENGTH);
  char digits[24] = {0};
  if (!e->received && size > name && !strncasecmp(line, JSON_LENGTH, name)) {
    memcpy(digits, line + name, least(size - name, sizeof digits - 1));
    e->json_size = strtoul(digits, NULL, 10);
  }
}

int inta_request_take_body(inta_request *request, const void *source, size_t given) {
  exchange *e = (exchange *)request;
  size_t done = 0;
  while (done < given && e->json_size <= MAX_JSON) {
    size_t size = e->received < e->json_size ? least(given - done, e->json_size - e->received) : given - done;
    char *target = e->received < e->json_size
                       ? e->json + e->received
                       : tensor_bytes(e->outputs, e->output_count, e->received - e->json_size, &size);
    if (!target) break;
    memcpy(target, (const char *)source + done, size);
    done += size, e->received += size;
  }
  e->is_too_long |= done < given;
  return !e->is_too_long;
}

/* Asks for `action` on a half. Afterwards `e->json` is the start of the answer, as printable text. */
static inta_status perform(server *s, const half *h, const char *action, exchange *e, inta_error *error) {
  char url[MAX_LINE], length[64];
  snprintf(url, sizeof url, "%s/v2/models/%s/versions/%s/%s", s->url, h->model, h->version, action);
  snprintf(length, sizeof length, JSON_LENGTH " %zu", strlen(h->request));
  const char *headers[] = {length, "Content-Type: application/octet-stream",
                           *s->authorization ? s->authorization : NULL, NULL};
  e->request.url = url, e->request.headers = headers;
  e->json = s->json, e->json_size = MAX_JSON;
  inta_error cause = {0};
  const int status = s->transport.send(s->transport.user, &e->request, &cause);

  size_t text = e->json_size <= MAX_JSON ? least(e->received, e->json_size) : 0;
  for (e->json[text] = 0; text--;)
    if (e->json[text] < ' ' || e->json[text] > '~') e->json[text] = ' ';
  if (e->is_too_long) return inta_fail(error, INTA_DEVICE_FAILED, "the server's answer is too long");
  if (!status) return inta_fail(error, INTA_DEVICE_LOST, "no answer from the server: %.400s", cause.message);
  if (status != HTTP_OK) return inta_fail(error, INTA_DEVICE_FAILED, "the server answered %d %.200s", status, e->json);
  return INTA_OK;
}

/* Checks whether the answer is from this half, and holds the outputs y0, y1, ... in that order and at their sizes. */
static bool is_the_answer(const exchange *e, const half *h) {
  const char *rest = strstr(e->json, h->version) ? e->json : NULL;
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
  exchange e = {.question = h->request, .inputs = call->arguments, .input_count = call->input_count,
                .outputs = call->arguments + call->input_count, .output_count = call->output_count};
  const int64_t timeout_ms = call->timeout_us ? call->timeout_us / 1000 + 1 : s->timeout_ms;
  e.request.timeout_ms = timeout_ms < INT32_MAX ? (int32_t)timeout_ms : INT32_MAX;
  e.request.body_size = strlen(h->request) + total_size(call->arguments, call->input_count);
  if (perform(s, h, "infer", &e, error)) return error->status;
  if (is_the_answer(&e, h)) return INTA_OK;
  return inta_fail(error, INTA_DEVICE_FAILED, "the server's answer is not this region's outputs");
}

static void remote_unload(void *device, void *program) { (void)device, free(program); }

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
  if (perform(s, h, "ready", &(exchange){.request.timeout_ms = s->timeout_ms, .question = ""}, error))
    return free(h), error->status;
  *program = h;
  return INTA_OK;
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
  if (!s->uses_curl && (inta_setting(settings, "remote.ca_file") || inta_setting(settings, "remote.proxy")))
    return inta_fail(error, INTA_DEVICE_LOST, "remote.ca_file and remote.proxy are libcurl's: set up the transport");
  char *rest = "";
  const long long timeout_ms = timeout ? strtoll(timeout, &rest, 10) : DEFAULT_TIMEOUT_MS;
  if (*rest || timeout_ms <= 0) return inta_fail(error, INTA_DEVICE_LOST, "remote.timeout_ms is not a count");
  s->timeout_ms = timeout_ms < INT32_MAX ? (int32_t)timeout_ms : INT32_MAX;
  return INTA_OK;
}

static inta_status remote_probe(void *transport, const char *const *settings, void **device, inta_device_info *info,
                                inta_error *error) {
  server *s = calloc(1, sizeof *s);
  if (!s) return inta_fail(error, INTA_DEVICE_LOST, "out of memory");
  if (transport) s->transport = *(const inta_transport *)transport;
  s->uses_curl = !transport;
  if (configure(s, settings, error) || (s->uses_curl && remote_curl_open(settings, &s->transport, info, error)))
    return free(s), error->status;
  snprintf(info->name, sizeof info->name, "inference server");
  *device = s;
  return INTA_OK;
}

static void remote_close(void *device) {
  server *s = device;
  if (s->uses_curl) remote_curl_close(&s->transport);
  free(s);
}

const inta_driver inta_remote_driver = {
    .hal_version = INTA_HAL_VERSION, .name = "remote",
    .probe = remote_probe, .close = remote_close, .load = remote_load, .unload = remote_unload, .submit = remote_submit,
};

inta_driver inta_remote_driver_over(const inta_transport *transport) {
  inta_driver driver = inta_remote_driver;
  driver.context = (void *)transport;
  return driver;
}
