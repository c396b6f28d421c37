/* Parses and matches denylists: lines of BACKEND [OP [DRIVER-VERSION]]. A version is the rest of its line. */
#include "model.h"

typedef struct {
  const char *start, *end;
} slice;

typedef struct {
  slice backend, op, version;
} rule;

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

static slice take_word(slice *line) {
  while (line->start < line->end && is_blank(*line->start)) line->start++;
  slice word = {line->start, line->start};
  while (word.end < line->end && !is_blank(*word.end)) word.end++;
  for (line->start = word.end; line->start < line->end && is_blank(*line->start);) line->start++;
  return word;
}

static bool next_rule(const char **text, rule *out) {
  const char *at = *text;
  if (!at || !*at) return false;
  if (!strncmp(at, "\xef\xbb\xbf", 3)) at += 3;
  slice line = {at, at + strcspn(at, "#\r\n")};
  while (line.end > line.start && is_blank(line.end[-1])) line.end--;
  out->backend = take_word(&line);
  out->op = take_word(&line);
  out->version = line;
  at += strcspn(at, "\r\n");
  at += *at == '\r';
  *text = at + (*at == '\n');
  return true;
}

static char lower(char c) { return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c; }

/* An omitted pattern matches everything. */
static bool matches(slice pattern, const char *text) {
  const char *at = pattern.start, *star = NULL, *resume = text;
  if (at == pattern.end) return true;
  while (*text) {
    if (at < pattern.end && *at == '*') {
      star = ++at;
      resume = text;
    } else if (at < pattern.end && lower(*at) == lower(*text)) {
      at++;
      text++;
    } else if (star) {
      at = star;
      text = ++resume;
    } else {
      return false;
    }
  }
  while (at < pattern.end && *at == '*') at++;
  return at == pattern.end;
}

static bool is_name(slice word) {
  return strspn(word.start, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-*") >=
         (size_t)(word.end - word.start);
}

/* Rejects a version that could never match, since its rule would silently leave a faulty device in use. */
static bool is_version(slice text) {
  for (const char *c = text.start; c < text.end; c++)
    if (*c < ' ' || *c > '~' || (c == text.start && strchr("\"'<>=", *c))) return false;
  return true;
}

inta_status inta_denylist_check(const char *denylist, inta_error *error) {
  rule r;
  for (unsigned line = 1; next_rule(&denylist, &r); line++)
    if (!is_name(r.backend) || !is_name(r.op) || !is_version(r.version))
      return inta_fail(error, INTA_BAD_ARGUMENT,
                       "Line %u of the denylist is not BACKEND [OP [DRIVER-VERSION]]. Write it in ASCII, with "
                       "plain spaces and no quotes or commas, as in: gpu conv 3.1*",
                       line);
  return INTA_OK;
}

uint32_t inta_denylist_match(const char *denylist, const char *backend, const char *op, const char *version) {
  rule r;
  for (uint32_t line = 1; next_rule(&denylist, &r); line++)
    if (r.backend.start < r.backend.end && matches(r.backend, backend) && matches(r.op, op) &&
        matches(r.version, version ? version : ""))
      return line;
  return 0;
}

uint32_t denying_line(const inta_model *model, const char *denylist, uint32_t index, const char *version) {
  const fmt_region *region = &model->regions[index];
  const char *backend = model_string(model, region->backend);
  uint32_t line = inta_denylist_match(denylist, backend, "", version);
  EACH(i, region->ops) {
    const char *kind = model_string(model, model->names[i]);
    if (!line) line = inta_denylist_match(denylist, backend, kind, version);
    /* A kind covers its fixed-point form. */
    if (!line && !strncmp(kind, "fixed_", 6)) line = inta_denylist_match(denylist, backend, kind + 6, version);
  }
  return line;
}
