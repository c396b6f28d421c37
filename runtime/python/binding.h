/* Declares the parts of the CPython extension intarsia.runtime._native, which _native.pyi describes. */
#ifndef INTARSIA_BINDING_H
#define INTARSIA_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL intarsia_numpy_api
#ifndef DEFINES_MODULE
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../include/intarsia_hal.h"

#define MODEL_CAPSULE "intarsia.model"

typedef struct {
  PyObject *name;
  PyArray_Descr *dtype;
  PyObject *array; /* set only during a run */
} port;

/* What one entry takes and gives. */
typedef struct {
  uint32_t input_count, count;
  port *ports; /* the inputs, then the outputs */
  inta_tensor *tensors;
} signature;

typedef struct {
  PyObject_HEAD
  inta_session *session;   /* NULL once closed */
  PyThread_type_lock lock; /* This allows one run at a time. */
  uint32_t forks;          /* The lock was made after this many forks. */
  PyObject *arguments;     /* The constructor's arguments keep the model and the drivers alive. */
  PyObject *on_fallback;
  uint32_t entry_count;
  signature *entries;
} session_object;

/* module.c */
PyObject *error_class(const char *name); /* Returns a class of intarsia.support.errors. */
PyObject *raise_error(const char *name, const inta_error *);
PyObject *text_or_none(const char *);
PyObject *tuple_of_sizes(const int64_t *sizes, uint32_t count);
void push(PyObject **list, PyObject *item); /* Appends the item, or clears the list if it is NULL. */

/* session.c */
extern PyType_Spec session_spec;
int acquire_open(session_object *); /* Takes the lock, or raises if the session is closed. */
PyObject *release(session_object *, PyObject *result);
PyObject *build_record(const inta_record *);

/* run.c */
PyObject *session_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count);

/* driver.c: a driver whose `context` is the Python function that probes. */
extern const inta_driver python_driver;

#endif
