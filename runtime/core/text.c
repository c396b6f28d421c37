#include "text.h"

#include <stdlib.h>

char *copy_string(const char *text) {
  if (!text) text = "";
  char *copy = malloc(strlen(text) + 1);
  return copy ? strcpy(copy, text) : NULL;
}

const char **copy_strings(const char *const *texts) {
  size_t count = 0, bytes = 0;
  while (texts && texts[count]) bytes += strlen(texts[count++]) + 1;
  const char **copy = calloc(1, (count + 1) * sizeof *copy + bytes);
  if (!copy) return NULL;
  char *next = (char *)(copy + count + 1);
  for (size_t i = 0; i < count; next += strlen(texts[i++]) + 1) copy[i] = strcpy(next, texts[i]);
  return copy;
}

void append(inta_error *error, const char *format, ...) {
  size_t used = strlen(error->message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
  va_end(arguments);
}
