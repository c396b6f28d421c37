/* Stands in front of a real WebGPU library, and can take its device away. */
#include <dlfcn.h>

void wgpuDeviceDestroy(void *device);
static void *latest;

void *wgpuDeviceGetQueue(void *device) {
  return ((void *(*)(void *))dlsym(dlopen(REAL, RTLD_NOW), "wgpuDeviceGetQueue"))(latest = device);
}

void lose(void) { wgpuDeviceDestroy(latest); }
