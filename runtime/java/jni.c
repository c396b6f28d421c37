/* Implements the native methods of org.intarsia.Native. Text crosses as UTF-8 bytes, since JNI's own strings are not.
 */
#include <jni.h>
#include <stdlib.h>

#include "../core/platform.h"
#include "../include/intarsia_remote.h"

#ifdef _WIN32
#undef JNIEXPORT
#define JNIEXPORT INTA_API
#endif
#define NATIVE(result, name, ...) \
  JNIEXPORT result JNICALL Java_org_intarsia_Native_##name(JNIEnv *env, jclass native, __VA_ARGS__)
#define JNI(function, ...) (*env)->function(env, __VA_ARGS__)
#define POINTER(type, number) ((type *)(intptr_t)(number))
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { LEAST_USED_IN_PLACE = 64 << 20, ALIGNMENT = 64 };
enum { TYPE, RANK, CAPACITY, SHAPE, ROW = SHAPE + INTA_MAX_RANK }; /* A tensor crosses as one row of longs. */

typedef struct {
  inta_model *model;
  inta_session *session;
  void *copy;     /* the artifact, if the model lies in a copy of ours */
  jobject buffer; /* the artifact, if the model lies in the caller's memory */
  inta_transport transport;
  JavaVM *machine;
  jclass native; /* A device's thread has no class loader to find it with. */
  jobject sender;
} handle;

static jbyteArray bytes_of(JNIEnv *env, const void *data, size_t size) {
  jbyteArray bytes = size > INT32_MAX ? NULL : JNI(NewByteArray, (jsize)size);
  if (bytes) JNI(SetByteArrayRegion, bytes, 0, (jsize)size, data);
  return bytes;
}

static jbyteArray text_of(JNIEnv *env, const char *text) { return text ? bytes_of(env, text, strlen(text)) : NULL; }

/* Returns a copy that ends in a zero, for the caller to free, or NULL if there is no memory. */
static char *copy_of(JNIEnv *env, jbyteArray bytes) {
  const jsize size = JNI(GetArrayLength, bytes);
  char *copy = calloc((size_t)size + 1, 1);
  if (copy) JNI(GetByteArrayRegion, bytes, 0, size, (jbyte *)copy);
  return copy;
}

static inta_status no_memory(inta_error *error) {
  return inta_fail(error, INTA_OUT_OF_MEMORY, "There is not enough memory for the model. Free some.");
}

/* Throws the error, unless an exception is already on its way. */
static void throw(JNIEnv *env, jclass native, const inta_error *error) {
  if ((*env)->ExceptionCheck(env)) return;
  jmethodID fail = JNI(GetStaticMethodID, native, "fail", "(I[B)V");
  jbyteArray message = fail ? text_of(env, error->message) : NULL;
  if (message) JNI(CallStaticVoidMethod, native, fail, (jint)error->status, message);
}

/* Opening and closing */

typedef struct {
  JNIEnv *env;
  jobject verifier;
} verification;

static int verify(void *user, const void *message, size_t size, const uint8_t *signature) {
  JNIEnv *env = ((verification *)user)->env;
  jobject verifier = ((verification *)user)->verifier;
  jmethodID method = JNI(GetMethodID, JNI(GetObjectClass, verifier), "verify", "([B[B)Z");
  jbyteArray signed_bytes = method ? bytes_of(env, message, size) : NULL;
  jbyteArray signature_bytes = signed_bytes ? bytes_of(env, signature, INTA_SIGNATURE_BYTES) : NULL;
  const int is_valid = signature_bytes && JNI(CallBooleanMethod, verifier, method, signed_bytes, signature_bytes);
  return !(*env)->ExceptionCheck(env) && is_valid;
}

/* A device that is stuck in a call still uses the model and the transport, which are then left to it. */
NATIVE(void, close, jlong number) {
  handle *h = POINTER(handle, number);
  const uint32_t stuck = inta_session_destroy(h->session);
  inta_model_close(h->model);
  if (stuck) return;
  os_free(h->copy);
  JNI(DeleteGlobalRef, h->buffer), JNI(DeleteGlobalRef, h->sender), JNI(DeleteGlobalRef, h->native);
  free(h);
}

static jlong opened(JNIEnv *env, jclass native, handle *h, inta_status status, const inta_error *error) {
  if (!status) return (intptr_t)h;
  if (h) Java_org_intarsia_Native_close(env, native, (intptr_t)h);
  return throw(env, native, error), 0;
}

NATIVE(jlong, openFile, jbyteArray path_bytes) {
  inta_error error;
  handle *h = calloc(1, sizeof *h);
  char *path = copy_of(env, path_bytes);
  const inta_status status = h && path ? inta_model_open(path, NULL, &h->model, &error) : no_memory(&error);
  free(path);
  return opened(env, native, h, status, &error);
}

/* The source is a direct buffer or an array. What is verified is always a copy, which nobody else can change. */
NATIVE(jlong, openBytes, jobject buffer, jbyteArray array, jint offset, jint size, jobject verifier) {
  inta_error error;
  handle *h = calloc(1, sizeof *h);
  char *data = buffer ? JNI(GetDirectBufferAddress, buffer) : NULL;
  if (h && data && !verifier && size >= LEAST_USED_IN_PLACE && (uintptr_t)data % ALIGNMENT == 0) {
    h->buffer = JNI(NewGlobalRef, buffer);
  } else if (h && (h->copy = os_allocate(size))) {
    if (data) memcpy(h->copy, data, size);
    else if (array) JNI(GetByteArrayRegion, array, offset, size, h->copy);
    data = h->copy;
  }
  if (!h || (!h->copy && !h->buffer)) return opened(env, native, h, no_memory(&error), &error);
  inta_status status = verifier ? inta_verify(data, size, verify, &(verification){env, verifier}, &error) : INTA_OK;
  if (!status) status = inta_model_from_memory(data, size, NULL, &h->model, &error);
  return opened(env, native, h, status, &error);
}

/* The remote driver's transport */

static int send_in_java(JNIEnv *env, const handle *h, inta_request *request) {
  size_t count = 0;
  while (request->headers[count]) count++;
  jmethodID send = JNI(GetStaticMethodID, h->native, "send", "(Lorg/intarsia/Transport;J[B[[B[BI)I");
  jbyteArray url = send ? text_of(env, request->url) : NULL;
  jobjectArray headers = url ? JNI(NewObjectArray, count, JNI(GetObjectClass, url), NULL) : NULL;
  for (size_t i = 0; headers && i < count; i++) {
    jbyteArray line = text_of(env, request->headers[i]);
    if (!line) return 0;
    JNI(SetObjectArrayElement, headers, i, line);
  }
  jbyteArray body = headers && request->body_size <= INT32_MAX ? JNI(NewByteArray, request->body_size) : NULL;
  void *target = body ? JNI(GetPrimitiveArrayCritical, body, NULL) : NULL;
  if (!target) return 0;
  inta_request_read(request, 0, target, request->body_size);
  JNI(ReleasePrimitiveArrayCritical, body, target, 0);
  return JNI(CallStaticIntMethod, h->native, send, h->sender, (jlong)(intptr_t)request, url, headers, body,
             (jint)request->timeout_ms);
}

static void describe(JNIEnv *env, jthrowable thrown, inta_error *error) {
  jmethodID method = JNI(GetMethodID, JNI(GetObjectClass, thrown), "toString", "()Ljava/lang/String;");
  jstring string = method ? JNI(CallObjectMethod, thrown, method) : NULL;
  const char *text = !(*env)->ExceptionCheck(env) && string ? JNI(GetStringUTFChars, string, NULL) : NULL;
  if (text) inta_fail(error, INTA_DEVICE_LOST, "%s", text), JNI(ReleaseStringUTFChars, string, text);
  (*env)->ExceptionClear(env);
}

/* This runs on the device's thread, which joins the virtual machine for one request. */
static int send_request(void *user, inta_request *request, inta_error *error) {
  JavaVM *machine = ((handle *)user)->machine;
  JNIEnv *env;
  inta_fail(error, INTA_DEVICE_LOST, "the transport could not be called");
  const int is_new = (*machine)->GetEnv(machine, (void *)&env, JNI_VERSION_1_6) == JNI_EDETACHED;
  if (is_new && (*machine)->AttachCurrentThreadAsDaemon(machine, (void *)&env, NULL)) return 0;
  int status = send_in_java(env, user, request);
  jthrowable thrown = (*env)->ExceptionOccurred(env);
  (*env)->ExceptionClear(env);
  if (thrown) status = 0, describe(env, thrown, error);
  if (is_new) (*machine)->DetachCurrentThread(machine);
  return status;
}

NATIVE(void, takeHeader, jlong request, jbyteArray bytes) {
  char *line = copy_of(env, bytes);
  if (line) inta_request_take_header(POINTER(inta_request, request), line, strlen(line));
  free(line);
}

NATIVE(jboolean, takeBody, jlong request, jbyteArray bytes, jint size) {
  void *data = JNI(GetPrimitiveArrayCritical, bytes, NULL);
  const int has_room = data && inta_request_take_body(POINTER(inta_request, request), data, size);
  if (data) JNI(ReleasePrimitiveArrayCritical, bytes, data, JNI_ABORT);
  return has_room;
}

/* Sessions */

/* `texts` holds the plan, the denylist and then `count` settings, each ended by a zero. */
NATIVE(void, start, jlong number, jint threads, jboolean fallback, jlong deadline_us, jbyteArray texts, jint count,
       jobject sender) {
  handle *h = POINTER(handle, number);
  inta_error error = {0};
  char *plan = copy_of(env, texts);
  const char **settings = calloc(count + 1, sizeof *settings);
  h->transport = (inta_transport){send_request, h};
  h->native = JNI(NewGlobalRef, native), h->sender = JNI(NewGlobalRef, sender);
  inta_status status = plan && settings && !JNI(GetJavaVM, &h->machine) ? INTA_OK : no_memory(&error);
  if (!status) {
    const char *denylist = plan + strlen(plan) + 1, *text = denylist;
    for (jint i = 0; i < count; i++) settings[i] = text += strlen(text) + 1;
    const inta_driver remote = inta_remote_driver_over(&h->transport), *drivers[] = {&remote, NULL};
    const inta_session_options options = {.threads = threads, .no_fallback = !fallback, .deadline_us = deadline_us,
                                          .plan = *plan ? plan : NULL, .denylist = denylist, .settings = settings,
                                          .drivers = drivers};
    status = inta_session_create(h->model, &options, &h->session, &error);
  }
  free(plan), free(settings);
  if (status) throw(env, native, &error);
}

static const inta_model *model_of(jlong number) { return POINTER(handle, number)->model; }
static inta_session *session_of(jlong number) { return POINTER(handle, number)->session; }

NATIVE(jbyteArray, entryName, jlong number, jint entry) {
  return text_of(env, inta_model_entry_name(model_of(number), entry));
}

NATIVE(jbyteArray, metadata, jlong number, jint index, jboolean is_key) {
  const char *key = inta_model_metadata_key(model_of(number), index);
  return text_of(env, is_key || !key ? key : inta_model_metadata(model_of(number), key));
}

/* Returns the tensor's name, or null past the last. `numbers` gets its type, rank, zero point and both bounds. */
NATIVE(jbyteArray, tensor, jlong number, jint entry, jboolean is_output, jint index, jlongArray numbers,
       jdoubleArray scale) {
  if ((uint32_t)index >= inta_model_entry_tensor_count(model_of(number), entry, is_output)) return NULL;
  inta_tensor_info info;
  inta_model_entry_tensor(model_of(number), entry, is_output, index, &info);
  JNI(SetLongArrayRegion, numbers, 0, 3, ((jlong[]){info.type, info.rank, info.zero_point}));
  JNI(SetLongArrayRegion, numbers, 3, info.rank, (const jlong *)info.least);
  JNI(SetLongArrayRegion, numbers, 3 + info.rank, info.rank, (const jlong *)info.most);
  JNI(SetDoubleArrayRegion, scale, 0, 1, &info.scale);
  return text_of(env, info.name);
}

/* Each tensor has a row, and the outputs' rows are filled in. Without buffers, this only finds the outputs' sizes. */
NATIVE(void, run, jlong number, jint entry, jlongArray rows, jobjectArray buffers) {
  inta_error error;
  const jsize count = JNI(GetArrayLength, rows) / ROW;
  const jsize inputs = inta_model_entry_tensor_count(model_of(number), entry, INTA_INPUT);
  inta_tensor *tensors = calloc(count + 1, sizeof *tensors);
  if (!tensors) return no_memory(&error), throw(env, native, &error);
  for (jsize i = 0; i < count; i++) {
    jlong row[ROW];
    JNI(GetLongArrayRegion, rows, i * ROW, ROW, row);
    tensors[i] = (inta_tensor){.capacity = row[CAPACITY], .type = row[TYPE], .rank = row[RANK]};
    memcpy(tensors[i].shape, row + SHAPE, sizeof tensors[i].shape);
    jobject buffer = buffers ? JNI(GetObjectArrayElement, buffers, i) : NULL;
    if (buffer) tensors[i].data = JNI(GetDirectBufferAddress, buffer), JNI(DeleteLocalRef, buffer);
  }
  inta_tensor *outputs = tensors + inputs;
  const inta_status status =
      (buffers ? inta_run_entry : inta_infer_entry_outputs)(session_of(number), entry, tensors, outputs, &error);
  for (jsize i = inputs; !status && i < count; i++) {
    JNI(SetLongArrayRegion, rows, i * ROW, SHAPE, ((jlong[]){tensors[i].type, tensors[i].rank, tensors[i].capacity}));
    JNI(SetLongArrayRegion, rows, i * ROW + SHAPE, INTA_MAX_RANK, (const jlong *)tensors[i].shape);
  }
  free(tensors);
  if (status) throw(env, native, &error);
}

NATIVE(void, reset, jlong number) { inta_session_reset(session_of(number)); }
NATIVE(jlong, position, jlong number) { return inta_session_position(session_of(number)); }

NATIVE(void, rewind, jlong number, jlong position) {
  inta_error error;
  if (inta_session_rewind(session_of(number), position, &error)) throw(env, native, &error);
}

/* Returns whether the last run had such a region. `texts` gets its name, backend and cause, and `times` two times. */
NATIVE(jboolean, region, jlong number, jint index, jobjectArray texts, jlongArray times) {
  const inta_record *record = inta_session_last_run(session_of(number));
  if ((uint32_t)index >= record->span_count) return JNI_FALSE;
  const inta_span *span = &record->spans[index];
  JNI(SetLongArrayRegion, times, 0, 2, ((jlong[]){span->start_ns, span->duration_ns}));
  const char *fields[] = {span->region, span->backend, span->cause};
  for (jsize i = 0; i < 3; i++) {
    jbyteArray text = text_of(env, fields[i]);
    if (fields[i] && !text) return JNI_FALSE;
    JNI(SetObjectArrayElement, texts, i, text);
  }
  return JNI_TRUE;
}
