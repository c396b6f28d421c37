/* Implements the session object. */
#include "binding.h"

#include "../core/platform.h"

static const int NUMPY_TYPES[] = {NPY_BOOL,   NPY_INT8,  NPY_UINT8,  NPY_INT16,   NPY_UINT16,  NPY_INT32,
                                  NPY_UINT32, NPY_INT64, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64};

/* A thread that held the lock at a fork does not exist in the child, and would never release it. */
static void release_inherited_lock(session_object *self) {
  if (self->forks == os_fork_count()) return;
  self->forks = os_fork_count();
  PyThread_acquire_lock(self->lock, NOWAIT_LOCK);
  PyThread_release_lock(self->lock);
}

static void acquire(session_object *self) {
  release_inherited_lock(self);
  if (PyThread_acquire_lock(self->lock, NOWAIT_LOCK)) return;
  PyThreadState *state = PyEval_SaveThread();
  PyThread_acquire_lock(self->lock, WAIT_LOCK);
  PyEval_RestoreThread(state);
}

int acquire_open(session_object *self) {
  acquire(self);
  if (self->session) return 1;
  PyThread_release_lock(self->lock);
  raise_error("RunError", &(inta_error){.message = "The session is closed. Load the artifact again."});
  return 0;
}

PyObject *release(session_object *self, PyObject *result) {
  PyThread_release_lock(self->lock);
  return result;
}

PyObject *build_record(const inta_record *record) {
  PyObject *spans = PyTuple_New(record->span_count);
  for (uint32_t i = 0; spans && i < record->span_count; i++) {
    const inta_span *span = &record->spans[i];
    PyObject *item =
        Py_BuildValue("NNNLLii", text_or_none(span->region), text_or_none(span->backend), text_or_none(span->cause),
                      (long long)span->start_ns, (long long)span->duration_ns, span->launch, span->tasks);
    if (!item || PyTuple_SetItem(spans, i, item)) Py_CLEAR(spans);
  }
  return Py_BuildValue("NLKIIN", text_or_none(record->plan), (long long)record->duration_ns,
                       (unsigned long long)record->bytes_copied, record->fallbacks, record->spans_dropped, spans);
}

static PyObject *last_run(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  session_object *self = (session_object *)object;
  return acquire_open(self) ? release(self, build_record(inta_session_last_run(self->session))) : NULL;
}

static PyObject *devices(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  session_object *self = (session_object *)object;
  if (!acquire_open(self)) return NULL;
  PyObject *list = PyList_New(0);
  inta_device_state state;
  for (uint32_t i = 0; list && inta_session_device(self->session, i, &state); i++)
    push(&list, Py_BuildValue("NNNN", text_or_none(state.driver), text_or_none(state.info.name),
                              text_or_none(state.info.version), text_or_none(state.problem)));
  return release(self, list);
}

static PyObject *reset(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  session_object *self = (session_object *)object;
  if (!acquire_open(self)) return NULL;
  inta_session_reset(self->session);
  return release(self, Py_NewRef(Py_None));
}

static PyObject *position(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  session_object *self = (session_object *)object;
  return acquire_open(self) ? release(self, PyLong_FromLongLong(inta_session_position(self->session))) : NULL;
}

static PyObject *rewind_session(PyObject *object, PyObject *arguments) {
  session_object *self = (session_object *)object;
  long long earlier;
  inta_error error;
  if (!PyArg_ParseTuple(arguments, "L", &earlier) || !acquire_open(self)) return NULL;
  const inta_status status = inta_session_rewind(self->session, earlier, &error);
  return release(self, status ? raise_error("RunError", &error) : Py_NewRef(Py_None));
}

static PyObject *set_objective(PyObject *object, PyObject *arguments) {
  session_object *self = (session_object *)object;
  int objective;
  double limit;
  if (!PyArg_ParseTuple(arguments, "id", &objective, &limit) || !acquire_open(self)) return NULL;
  inta_session_set_objective(self->session, objective, limit);
  return release(self, Py_NewRef(Py_None));
}

static void destroy(session_object *self) {
  PyThreadState *state = PyEval_SaveThread();
  uint32_t stuck = inta_session_destroy(self->session);
  PyEval_RestoreThread(state);
  self->session = NULL;
  if (stuck) Py_INCREF(self->arguments); /* They are leaked, since a stuck device may use them at any time. */
}

static PyObject *close_session(PyObject *object, PyObject *Py_UNUSED(nothing)) {
  session_object *self = (session_object *)object;
  acquire(self);
  destroy(self);
  return release(self, Py_NewRef(Py_None));
}

static void free_ports(signature *entry) {
  for (uint32_t i = 0; entry->ports && i < entry->count; i++) {
    Py_XDECREF(entry->ports[i].name);
    Py_XDECREF((PyObject *)entry->ports[i].dtype);
  }
  PyMem_Free(entry->ports);
  PyMem_Free(entry->tensors);
}

static void deallocate(PyObject *object) {
  session_object *self = (session_object *)object;
  PyObject *type = (PyObject *)Py_TYPE(object);
  if (self->session) destroy(self);
  for (uint32_t i = 0; i < self->entry_count; i++) free_ports(&self->entries[i]);
  if (self->lock) PyThread_free_lock(self->lock);
  Py_XDECREF(self->arguments);
  PyMem_Free(self->entries);
  PyObject_Free(self);
  Py_DECREF(type);
}

static int describe_ports(signature *entry, const inta_model *model, uint32_t number) {
  entry->input_count = inta_model_entry_tensor_count(model, number, INTA_INPUT);
  entry->count = entry->input_count + inta_model_entry_tensor_count(model, number, INTA_OUTPUT);
  entry->ports = PyMem_Calloc(entry->count, sizeof(port));
  entry->tensors = PyMem_Calloc(entry->count, sizeof(inta_tensor));
  if (!entry->ports || !entry->tensors) return !!PyErr_NoMemory();
  for (uint32_t i = 0; i < entry->count; i++) {
    inta_tensor_info info;
    if (i < entry->input_count)
      inta_model_entry_tensor(model, number, INTA_INPUT, i, &info);
    else
      inta_model_entry_tensor(model, number, INTA_OUTPUT, i - entry->input_count, &info);
    entry->tensors[i].type = info.type;
    entry->ports[i].dtype = PyArray_DescrFromType(NUMPY_TYPES[info.type]);
    if (!(entry->ports[i].name = text_or_none(info.name))) return 0;
  }
  return 1;
}

static int describe_entries(session_object *self, const inta_model *model) {
  self->entries = PyMem_Calloc(inta_model_entry_count(model), sizeof(signature));
  if (!self->entries || !(self->lock = PyThread_allocate_lock())) return !!PyErr_NoMemory();
  self->entry_count = inta_model_entry_count(model);
  for (uint32_t i = 0; i < self->entry_count; i++)
    if (!describe_ports(&self->entries[i], model, i)) return 0;
  return 1;
}

static int interrupted(void *user) {
  (void)user;
  PyGILState_STATE gil = PyGILState_Ensure();
  int raised = PyErr_CheckSignals();
  PyGILState_Release(gil);
  return raised;
}

/* A driver is the address of an inta_driver, or a name and the function that probes. */
static int parse_driver(PyObject *given, inta_driver *driver) {
  const inta_driver *source = PyLong_Check(given) ? PyLong_AsVoidPtr(given) : &python_driver;
  *driver = *source;
  return source != &python_driver || PyArg_ParseTuple(given, "sO", &driver->name, &driver->context);
}

static int open_session(session_object *self, inta_model *model, inta_session_options *options, PyObject *settings,
                        PyObject *drivers) {
  Py_ssize_t setting_count = PyTuple_Size(settings), driver_count = PyTuple_Size(drivers);
  const char **texts = PyMem_Calloc(setting_count + 1, sizeof *texts);
  const inta_driver **list = PyMem_Calloc(driver_count + 1, sizeof *list);
  inta_driver *table = PyMem_Calloc(driver_count + 1, sizeof *table);
  int ready = (texts && list && table) || PyErr_NoMemory();
  for (Py_ssize_t i = 0; ready && i < setting_count; i++)
    ready = !!(texts[i] = PyBytes_AsString(PyTuple_GetItem(settings, i)));
  for (Py_ssize_t i = 0; ready && i < driver_count; i++) {
    list[i] = &table[i];
    ready = parse_driver(PyTuple_GetItem(drivers, i), &table[i]);
  }
  if (ready) {
    options->settings = texts;
    options->drivers = list;
    inta_error error;
    PyThreadState *state = PyEval_SaveThread();
    inta_status status = inta_session_create(model, options, &self->session, &error);
    PyEval_RestoreThread(state);
    if (status) raise_error(status == INTA_BAD_ARGUMENT ? "OptionError" : "LoadError", &error);
  }
  PyMem_Free(texts);
  PyMem_Free(list);
  PyMem_Free(table);
  return !!self->session;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  inta_session_options options = {.cancelled = interrupted};
  PyObject *capsule, *settings, *drivers, *on_fallback;
  long long deadline_us, retry_us;
  if (!PyArg_ParseTuple(arguments, "OIpppLLzyO!O!O", &capsule, &options.threads, &options.no_fallback,
                        &options.adaptive, &options.profile, &deadline_us, &retry_us, &options.plan, &options.denylist,
                        &PyTuple_Type, &settings, &PyTuple_Type, &drivers, &on_fallback))
    return NULL;
  options.deadline_us = deadline_us;
  options.retry_us = retry_us;
  inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  session_object *self = model ? (session_object *)PyType_GenericAlloc(type, 0) : NULL;
  if (!self) return NULL;
  self->arguments = Py_NewRef(arguments);
  self->on_fallback = on_fallback;
  self->forks = os_fork_count();
  if (!describe_entries(self, model) || !open_session(self, model, &options, settings, drivers)) Py_CLEAR(self);
  return (PyObject *)self;
}

static PyMethodDef METHODS[] = {
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL, NULL},
    {"last_run", last_run, METH_NOARGS, NULL},
    {"devices", devices, METH_NOARGS, NULL},
    {"reset", reset, METH_NOARGS, NULL},
    {"position", position, METH_NOARGS, NULL},
    {"rewind", rewind_session, METH_VARARGS, NULL},
    {"set_objective", set_objective, METH_VARARGS, NULL},
    {"close", close_session, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot SLOTS[] = {{Py_tp_new, create}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, METHODS}, {0}};

PyType_Spec session_spec = {"intarsia.runtime._native.Session", sizeof(session_object), 0, Py_TPFLAGS_DEFAULT, SLOTS};
