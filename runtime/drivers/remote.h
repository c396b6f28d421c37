/* Declares the transport that the remote driver uses unless the application brings one. */
#ifndef INTARSIA_REMOTE_DRIVER_H
#define INTARSIA_REMOTE_DRIVER_H

#include "../include/intarsia_remote.h"

inta_status remote_curl_open(const char *const *settings, inta_transport *, inta_device_info *, inta_error *);
void remote_curl_close(inta_transport *);

#endif
