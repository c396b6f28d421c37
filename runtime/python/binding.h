/* The CPython extension intarsia.runtime._native; _native.pyi describes it. */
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

/* module.c */
PyObject *error_class(const char *name); /* of intarsia.support.errors */
PyObject *raise_error(const char *name, const inta_error *);
PyObject *text_or_none(const char *);
PyObject *tuple_of_sizes(const int64_t *sizes, uint32_t count);

/* session.c */
extern PyType_Spec session_spec;

/* driver.c: a driver whose `context` is the Python function that probes. */
extern const inta_driver python_driver;

#endif
