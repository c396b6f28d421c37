/* Declares how the C library and index.js call each other. One WebAssembly instance holds one model and one session. */
#ifndef INTARSIA_GLUE_H
#define INTARSIA_GLUE_H

#include "../core/session.h"

#define EXPORT(name) __attribute__((export_name(#name)))
#define IMPORT(name) __attribute__((import_module("js"), import_name(#name)))

/* web_drivers.c */
inta_driver javascript_driver(const char *name);

#endif
