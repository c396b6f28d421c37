/* Adapts a driver written in Python to the HAL, together with hal.py. Each call takes the GIL on the device's thread.
 */
#include "binding.h"

/* Drops `result`, and turns the exception that a NULL stands for into a status. Releases the GIL. */
static inta_status conclude(PyGILState_STATE gil, PyObject *result, inta_error *error) {
  inta_status status = INTA_OK;
  if (!result) {
    PyObject *kind, *value, *trace;
    PyErr_Fetch(&kind, &value, &trace);
    PyErr_NormalizeException(&kind, &value, &trace);
    PyObject *ours = error_class("Error"), *lost = error_class("DeviceLostError");
    PyObject *text = PyErr_GivenExceptionMatches(kind, ours) ? PyObject_Str(value) : PyObject_Repr(value);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    status = inta_fail(error, PyErr_GivenExceptionMatches(kind, lost) ? INTA_DEVICE_LOST : INTA_DEVICE_FAILED, "%s",
                       message ? message : "the driver raised an exception");
    Py_XDECREF(text);
    Py_XDECREF(ours);
    Py_XDECREF(lost);
    Py_XDECREF(kind);
    Py_XDECREF(value);
    Py_XDECREF(trace);
    PyErr_Clear();
  }
  Py_XDECREF(result);
  PyGILState_Release(gil);
  return status;
}

static PyObject *view(const void *data, npy_intp size, int writable) {
  return PyArray_New(&PyArray_Type, 1, &size, NPY_UINT8, NULL, (void *)data, 0, writable ? NPY_ARRAY_WRITEABLE : 0,
                     NULL);
}

static PyObject *views(const inta_argument *arguments, uint32_t count, int writable) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t i = 0; tuple && i < count; i++) {
    PyObject *item = view((char *)arguments[i].buffer->host + arguments[i].offset, arguments[i].size, writable);
    if (!item || PyTuple_SetItem(tuple, i, item)) Py_CLEAR(tuple);
  }
  return tuple;
}

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)settings; /* The Python function already has the settings. */
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *found = PyObject_CallNoArgs(context), *opened;
  const char *name, *version;
  if (found && !PyArg_ParseTuple(found, "Oss", &opened, &name, &version)) Py_CLEAR(found);
  if (found) {
    snprintf(info->name, sizeof info->name, "%s", name);
    snprintf(info->version, sizeof info->version, "%s", version);
    *device = Py_NewRef(opened);
  }
  return conclude(gil, found, error);
}

static void close_device(void *device) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = PyObject_CallMethod(device, "close", NULL);
  if (!result) PyErr_WriteUnraisable(device);
  Py_XDECREF(result);
  Py_DECREF(device);
  PyGILState_Release(gil);
}

static inta_status load(void *device, const inta_blob *blob, void **program, inta_error *error) {
  PyGILState_STATE gil = PyGILState_Ensure();
  *program = PyObject_CallMethod(device, "load", "NN", view(blob->data, blob->size, 0),
                                 view(blob->weights, blob->weights_size, 0));
  return conclude(gil, Py_XNewRef(*program), error);
}

static void unload(void *device, void *program) {
  (void)device;
  PyGILState_STATE gil = PyGILState_Ensure();
  Py_DECREF(program);
  PyGILState_Release(gil);
}

static inta_status submit(void *device, const inta_call *call, void **event, inta_error *error) {
  (void)event;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *result = PyObject_CallMethod(
      device, "submit", "OINNNNL", call->program, call->entry, views(call->arguments, call->input_count, 0),
      views(call->arguments + call->input_count, call->output_count, 1), view(call->space->host, call->space->size, 1),
      tuple_of_sizes(call->dims, call->dim_count), (long long)call->timeout_us);
  return conclude(gil, result, error);
}

const inta_driver python_driver = {
    .hal_version = INTA_HAL_VERSION,
    .probe = probe,
    .close = close_device,
    .load = load,
    .unload = unload,
    .submit = submit,
};
