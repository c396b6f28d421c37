/* Finds an artifact's signature and the bytes that it covers. The application supplies the cryptography. */
#include "model.h"

typedef struct {
  char mark[FMT_ALIGNMENT];
  uint8_t signature[INTA_SIGNATURE_BYTES];
  uint8_t checksum[sizeof(uint64_t)];
} signed_ending;

inta_status inta_verify(const void *data, size_t size, inta_verifier *verify, void *user, inta_error *error) {
  const signed_ending *ending = size < sizeof *ending ? NULL : (const void *)((const char *)data + size - sizeof *ending);
  if (!ending || memcmp(ending->mark, FMT_SIGNATURE_MARK, sizeof FMT_SIGNATURE_MARK))
    return inta_fail(error, INTA_BAD_SIGNATURE,
                     "The artifact has no signature, or is cut short. Sign it with `intarsia sign`.");
  if (verify(user, data, ending->signature - (const uint8_t *)data, ending->signature) != 1)
    return inta_fail(error, INTA_BAD_SIGNATURE,
                     "The artifact's signature does not match: it was altered, or signed with another key. "
                     "Get it again from its publisher.");
  return INTA_OK;
}
