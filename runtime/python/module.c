#define DEFINES_MODULE
#include "binding.h"

#include "../core/platform.h"

PyObject *error_class(const char *name) {
  PyObject *errors = PyImport_ImportModule("intarsia.support.errors");
  PyObject *found = errors ? PyObject_GetAttrString(errors, name) : NULL;
  Py_XDECREF(errors);
  return found;
}

PyObject *text_or_none(const char *text) {
  return text ? PyUnicode_DecodeUTF8(text, strlen(text), "replace") : Py_NewRef(Py_None);
}

PyObject *raise_error(const char *name, const inta_error *error) {
  PyObject *kind = error_class(name), *message = kind ? text_or_none(error->message) : NULL;
  if (message) PyErr_SetObject(kind, message);
  Py_XDECREF(kind);
  Py_XDECREF(message);
  return NULL;
}

PyObject *tuple_of_sizes(const int64_t *sizes, uint32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, PyLong_FromLongLong(sizes[i]));
  return tuple;
}

void push(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item)) Py_CLEAR(*list);
  Py_XDECREF(item);
}

static void close_model(PyObject *capsule) {
  inta_model_close(PyCapsule_GetPointer(capsule, MODEL_CAPSULE));
  Py_XDECREF(PyCapsule_GetContext(capsule));
}

static PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *source) {
  PyArrayObject *array = PyArray_Check(source) ? (PyArrayObject *)source : NULL;
  const char *path = array ? NULL : PyBytes_AsString(source);
  if (!array && !path) return NULL;
  size_t size = array ? PyArray_NBYTES(array) : 0;
  inta_model *model;
  inta_error error;
  PyThreadState *state = PyEval_SaveThread();
  inta_status status = array ? inta_model_from_memory(PyArray_DATA(array), size, NULL, &model, &error)
                             : inta_model_open(path, NULL, &model, &error);
  PyEval_RestoreThread(state);
  if (status) return raise_error("LoadError", &error);
  PyObject *capsule = PyCapsule_New(model, MODEL_CAPSULE, close_model);
  if (capsule)
    PyCapsule_SetContext(capsule, Py_NewRef(source));
  else
    inta_model_close(model);
  return capsule;
}

static PyObject *model_tensors(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule;
  unsigned entry;
  int role;
  if (!PyArg_ParseTuple(arguments, "OIp", &capsule, &entry, &role)) return NULL;
  const inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  PyObject *list = model ? PyList_New(0) : NULL;
  for (uint32_t i = 0; list && i < inta_model_entry_tensor_count(model, entry, role); i++) {
    inta_tensor_info info;
    inta_model_entry_tensor(model, entry, role, i, &info);
    push(&list, Py_BuildValue("NsNNdi", text_or_none(info.name), inta_type_name(info.type),
                              tuple_of_sizes(info.least, info.rank), tuple_of_sizes(info.most, info.rank), info.scale,
                              info.zero_point));
  }
  return list;
}

static PyObject *model_entries(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  PyObject *list = model ? PyList_New(0) : NULL;
  for (uint32_t i = 0; list && i < inta_model_entry_count(model); i++)
    push(&list, text_or_none(inta_model_entry_name(model, i)));
  return list;
}

static PyObject *model_drivers(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  PyObject *list = model ? PyList_New(0) : NULL;
  for (uint32_t i = 0; list && inta_model_driver(model, i); i++) push(&list, text_or_none(inta_model_driver(model, i)));
  return list;
}

static PyObject *model_metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  PyObject *list = model ? PyList_New(0) : NULL;
  const char *key;
  for (uint32_t i = 0; list && (key = inta_model_metadata_key(model, i)); i++)
    push(&list, Py_BuildValue("NN", text_or_none(key), text_or_none(inta_model_metadata(model, key))));
  return list;
}

static int call_verifier(void *verifier, const void *message, size_t size, const uint8_t *signature) {
  PyObject *view = PyMemoryView_FromMemory((char *)message, size, PyBUF_READ);
  PyObject *verdict = PyObject_CallFunction(verifier, "Ny#", view, signature, (Py_ssize_t)INTA_SIGNATURE_BYTES);
  Py_XDECREF(verdict);
  return verdict == Py_True;
}

static PyObject *verify(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyArrayObject *data;
  PyObject *verifier;
  inta_error error;
  if (!PyArg_ParseTuple(arguments, "O!O", &PyArray_Type, &data, &verifier)) return NULL;
  if (!inta_verify(PyArray_DATA(data), PyArray_NBYTES(data), call_verifier, verifier, &error)) Py_RETURN_NONE;
  return PyErr_Occurred() ? NULL : raise_error("LoadError", &error);
}

static PyObject *model_has_state(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const inta_model *model = PyCapsule_GetPointer(capsule, MODEL_CAPSULE);
  return model ? PyBool_FromLong(inta_model_has_state(model)) : NULL;
}

static PyObject *builtin_drivers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  PyObject *list = PyList_New(0);
  for (uint32_t i = 0; list && inta_builtin_driver(i); i++) push(&list, text_or_none(inta_builtin_driver(i)));
  return list;
}

static PyObject *denylist_check(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *text;
  inta_error error;
  if (!PyArg_ParseTuple(arguments, "y", &text)) return NULL;
  return inta_denylist_check(text, &error) ? raise_error("OptionError", &error) : Py_NewRef(Py_None);
}

static PyObject *denylist_match(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *text, *backend, *op, *version;
  if (!PyArg_ParseTuple(arguments, "yssz", &text, &backend, &op, &version)) return NULL;
  return PyLong_FromUnsignedLong(inta_denylist_match(text, backend, op, version));
}

static PyObject *map_code(PyObject *Py_UNUSED(module), PyObject *code) {
  const char *bytes = PyBytes_AsString(code);
  return bytes ? PyLong_FromVoidPtr(os_map_code(bytes, PyBytes_Size(code))) : NULL;
}

static PyMethodDef FUNCTIONS[] = {
    {"map_code", map_code, METH_O, NULL},
    {"open_model", open_model, METH_O, NULL},
    {"model_tensors", model_tensors, METH_VARARGS, NULL},
    {"model_entries", model_entries, METH_O, NULL},
    {"model_drivers", model_drivers, METH_O, NULL},
    {"model_metadata", model_metadata, METH_O, NULL},
    {"verify", verify, METH_VARARGS, NULL},
    {"model_has_state", model_has_state, METH_O, NULL},
    {"builtin_drivers", builtin_drivers, METH_NOARGS, NULL},
    {"denylist_check", denylist_check, METH_VARARGS, NULL},
    {"denylist_match", denylist_match, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "intarsia.runtime._native", .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void) {
  import_array();
  PyObject *module = PyModule_Create(&MODULE), *session = PyType_FromSpec(&session_spec);
  if (module && PyModule_AddObjectRef(module, "Session", session)) Py_CLEAR(module);
  Py_XDECREF(session);
  return module;
}
