/* Sends the remote driver's requests with libcurl, which is found at run time. */
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "libraries.h"
#include "remote.h"

/* This is the part of libcurl's stable ABI that is used here, so that building needs none of its headers. */
enum {
  CURLOPT_POST = 47, CURLOPT_HTTPGET = 80, CURLOPT_NOSIGNAL = 99, CURLOPT_TIMEOUT_MS = 155, CURLOPT_PROTOCOLS = 181,
  CURLOPT_WRITEDATA = 10001, CURLOPT_URL = 10002, CURLOPT_PROXY = 10004, CURLOPT_READDATA = 10009,
  CURLOPT_HTTPHEADER = 10023, CURLOPT_HEADERDATA = 10029, CURLOPT_CAINFO = 10065, CURLOPT_CAPATH = 10097,
  CURLOPT_SEEKDATA = 10168, CURLOPT_WRITEFUNCTION = 20011, CURLOPT_READFUNCTION = 20012,
  CURLOPT_HEADERFUNCTION = 20079, CURLOPT_SEEKFUNCTION = 20167, CURLOPT_POSTFIELDSIZE_LARGE = 30120,
  CURLINFO_RESPONSE_CODE = 0x200002, CURLPROTO_HTTP_AND_HTTPS = 3, CURL_GLOBAL_DEFAULT = 3,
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
  static const char *const names[] = {"libcurl.so.4",    "libcurl-gnutls.so.4", "libcurl.so",
                                      "libcurl.4.dylib", "libcurl.dll",         "libcurl-x64.dll"};
  void *library = NULL;
  for (size_t i = 0; !library && i < sizeof names / sizeof *names; i++) library = dlopen(names[i], RTLD_NOW);
#define FIND(name) (curl.name = (__typeof__(curl.name))dlsym(library, "curl_" #name))
  curl.ready = library && FIND(global_init) && FIND(version) && FIND(easy_init) && FIND(easy_setopt) &&
               FIND(easy_perform) && FIND(easy_getinfo) && FIND(easy_strerror) && FIND(easy_cleanup) &&
               FIND(slist_append) && FIND(slist_free_all) && !curl.global_init(CURL_GLOBAL_DEFAULT);
}

static bool has_curl(void) {
  static atomic_flag is_looking = ATOMIC_FLAG_INIT;
  while (atomic_flag_test_and_set(&is_looking)) continue;
  if (!curl.ready) find_curl();
  const bool ready = curl.ready;
  atomic_flag_clear(&is_looking);
  return ready;
}

#ifdef SIGPIPE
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

#define WITHOUT_SIGPIPE(statement) \
  do { const sigset_t before = block_sigpipe(); statement; discard_sigpipe(before); } while (0)
#else
#define WITHOUT_SIGPIPE(statement) statement
#endif

typedef struct {
  inta_request *request;
  size_t sent;
} transfer;

static size_t send_body(char *target, size_t item, size_t items, transfer *t) {
  const size_t size = inta_request_read(t->request, t->sent, target, item * items);
  t->sent += size;
  return size;
}

/* libcurl starts again when the server has closed an idle connection. */
static int rewind_body(transfer *t, int64_t offset, int origin) {
  t->sent = (size_t)offset;
  return origin != SEEK_SET;
}

static size_t receive_header(char *line, size_t item, size_t items, transfer *t) {
  inta_request_take_header(t->request, line, item * items);
  return item * items;
}

static size_t receive_body(char *source, size_t item, size_t items, transfer *t) {
  return inta_request_take_body(t->request, source, item * items) ? item * items : 0;
}

static void *header_list(const char *const *lines) {
  /* An empty `Expect` saves the round trip in which libcurl would ask permission to send a large body. */
  void *list = curl.slist_append(NULL, "Expect:");
  for (; list && *lines; lines++)
    if (!curl.slist_append(list, *lines)) return curl.slist_free_all(list), NULL;
  return list;
}

static int send_request(void *handle, inta_request *request, inta_error *error) {
  transfer t = {request, 0};
  void *headers = header_list(request->headers);
  if (!headers) return inta_fail(error, INTA_OUT_OF_MEMORY, "out of memory"), 0;
  curl.easy_setopt(handle, CURLOPT_URL, request->url);
  curl.easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
  curl.easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
  curl.easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, (int64_t)request->body_size);
  curl.easy_setopt(handle, request->body_size ? CURLOPT_POST : CURLOPT_HTTPGET, 1L);
#define ON(name, function) \
  curl.easy_setopt(handle, CURLOPT_##name##FUNCTION, function), curl.easy_setopt(handle, CURLOPT_##name##DATA, &t)
  ON(READ, send_body), ON(SEEK, rewind_body), ON(HEADER, receive_header), ON(WRITE, receive_body);
  int code;
  WITHOUT_SIGPIPE(code = curl.easy_perform(handle));
  curl.easy_setopt(handle, CURLOPT_HTTPHEADER, NULL);
  curl.slist_free_all(headers);
  long status = 0;
  if (code) inta_fail(error, INTA_DEVICE_LOST, "%s", curl.easy_strerror(code));
  else curl.easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  return (int)status;
}

inta_status remote_curl_open(const char *const *settings, inta_transport *transport, inta_device_info *info,
                             inta_error *error) {
  if (!has_curl())
    return inta_fail(error, INTA_DEVICE_LOST, "libcurl is missing: install the package libcurl4, or give a transport");
  void *handle = curl.easy_init();
  if (!handle) return inta_fail(error, INTA_DEVICE_LOST, "libcurl did not start");

  /* Tensors go only where the application says, so a proxy in the environment is ignored. */
  const char *proxy = inta_setting(settings, "remote.proxy"), *authority = inta_setting(settings, "remote.ca_file");
  curl.easy_setopt(handle, CURLOPT_PROXY, proxy ? proxy : "");
  if (authority) {
    curl.easy_setopt(handle, CURLOPT_CAINFO, authority);
    curl.easy_setopt(handle, CURLOPT_CAPATH, NULL); /* The system's folder would be trusted as well. */
  }
  curl.easy_setopt(handle, CURLOPT_PROTOCOLS, (long)CURLPROTO_HTTP_AND_HTTPS);
  curl.easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  sscanf(curl.version(), "libcurl/%127s", info->version);
  *transport = (inta_transport){send_request, handle};
  return INTA_OK;
}

void remote_curl_close(inta_transport *transport) { WITHOUT_SIGPIPE(curl.easy_cleanup(transport->user)); }
