/* Implements the fast path of `Session.run`. Inputs that it cannot use as they are go through tensors.py. */
#include "binding.h"

static int take_array(signature *entry, uint32_t i, PyObject *object) {
  PyArrayObject *array = (PyArrayObject *)object;
  port *p = &entry->ports[i];
  if (!object || !PyArray_CheckExact(object) || !PyArray_ISCARRAY_RO(array) || PyArray_NDIM(array) > INTA_MAX_RANK ||
      (PyArray_DESCR(array) != p->dtype && !PyArray_EquivTypes(PyArray_DESCR(array), p->dtype)))
    return 0;
  inta_tensor *tensor = &entry->tensors[i];
  tensor->data = PyArray_DATA(array);
  tensor->rank = PyArray_NDIM(array);
  tensor->capacity = PyArray_ITEMSIZE(array);
  for (uint32_t axis = 0; axis < tensor->rank; axis++) {
    tensor->shape[axis] = PyArray_DIM(array, axis);
    tensor->capacity *= tensor->shape[axis];
  }
  p->array = Py_NewRef(object);
  return 1;
}

static int take_inputs(signature *entry, PyObject *inputs) {
  if (!PyDict_CheckExact(inputs) || PyDict_Size(inputs) != (Py_ssize_t)entry->input_count) return 0;
  for (uint32_t i = 0; i < entry->input_count; i++)
    if (!take_array(entry, i, PyDict_GetItem(inputs, entry->ports[i].name))) return 0;
  return 1;
}

/* Returns a new array of the tensor's shape, which is a view of `base` if there is one. */
static PyObject *array_like(const port *p, const inta_tensor *tensor, PyObject *base) {
  npy_intp shape[INTA_MAX_RANK];
  for (uint32_t axis = 0; axis < tensor->rank; axis++) shape[axis] = tensor->shape[axis];
  Py_INCREF((PyObject *)p->dtype);
  PyObject *array = PyArray_NewFromDescr(&PyArray_Type, p->dtype, tensor->rank, shape, NULL, base ? tensor->data : NULL,
                                         base ? NPY_ARRAY_WRITEABLE : 0, NULL);
  if (array && base && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(base))) Py_CLEAR(array);
  return array;
}

static int make_outputs(signature *entry, PyObject *bound) {
  for (uint32_t i = entry->input_count; i < entry->count; i++) {
    port *p = &entry->ports[i];
    if (bound != Py_None && take_array(entry, i, PyDict_GetItem(bound, p->name))) continue;
    if (!(p->array = array_like(p, &entry->tensors[i], NULL))) return 0;
    entry->tensors[i].data = PyArray_DATA((PyArrayObject *)p->array);
  }
  return 1;
}

static PyObject *collect_outputs(signature *entry) {
  PyObject *results = PyDict_New();
  for (uint32_t i = entry->input_count; results && i < entry->count; i++) {
    const port *p = &entry->ports[i];
    const inta_tensor *tensor = &entry->tensors[i];
    int same = PyArray_NDIM((PyArrayObject *)p->array) == (int)tensor->rank;
    for (uint32_t axis = 0; same && axis < tensor->rank; axis++)
      same = PyArray_DIM((PyArrayObject *)p->array, axis) == tensor->shape[axis];
    PyObject *result = same ? Py_NewRef(p->array) : array_like(p, tensor, p->array);
    if (!result || PyDict_SetItem(results, p->name, result)) Py_CLEAR(results);
    Py_XDECREF(result);
  }
  return results;
}

PyObject *session_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  session_object *self = (session_object *)object;
  const unsigned long number = count == 3 ? PyLong_AsUnsignedLong(arguments[2]) : self->entry_count;
  if (number >= self->entry_count)
    return PyErr_Format(PyExc_TypeError, "run takes the inputs, the bound outputs and an entry's number");
  signature *entry = &self->entries[number];
  if (!acquire_open(self)) return NULL;
  inta_tensor *outputs = entry->tensors + entry->input_count;
  PyObject *result = NULL, *fallbacks = NULL;
  inta_error error;
  inta_status status = INTA_OK;
  if (!take_inputs(entry, arguments[0])) {
    result = Py_NewRef(Py_None);
  } else if (!(status = inta_infer_entry_outputs(self->session, number, entry->tensors, outputs, &error)) &&
             make_outputs(entry, arguments[1])) {
    PyThreadState *state = PyEval_SaveThread();
    status = inta_run_entry(self->session, number, entry->tensors, outputs, &error);
    PyEval_RestoreThread(state);
    const inta_record *record = inta_session_last_run(self->session);
    if (record->fallbacks && status != INTA_CANCELLED) fallbacks = build_record(record);
    if (!status) result = collect_outputs(entry);
  }
  for (uint32_t i = 0; i < entry->count; i++) Py_CLEAR(entry->ports[i].array);
  release(self, NULL);

  if (fallbacks && !PyErr_Occurred()) Py_XDECREF(PyObject_CallFunctionObjArgs(self->on_fallback, fallbacks, NULL));
  Py_XDECREF(fallbacks);
  if (PyErr_Occurred()) {
    Py_XDECREF(result);
    return NULL;
  }
  return status ? raise_error("RunError", &error) : result;
}
