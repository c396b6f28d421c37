#ifndef INTARSIA_TEXT_H
#define INTARSIA_TEXT_H

#include "model.h"

/* Each copy is one block for free(), and NULL if out of memory. NULL is copied as empty. */
char *copy_string(const char *);
const char **copy_strings(const char *const *null_terminated);

__attribute__((format(printf, 2, 3))) void append(inta_error *, const char *format, ...);

#endif
