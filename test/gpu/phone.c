/* Makes this machine's OpenCL behave as a Pixel's library does, over a Mali. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

char release[8] = "r32p1";
int buffers;
static int is_enabled;

static cl_int describe(cl_device_id id, cl_device_info what, size_t size, void *value, size_t *needed) {
  if (what == CL_DRIVER_VERSION) return snprintf(value, size, "3.0"), CL_SUCCESS;
  if (what == CL_DEVICE_VERSION) return snprintf(value, size, "OpenCL 3.0 v1.%s-01eac0", release), CL_SUCCESS;
  return clGetDeviceInfo(id, what, size, value, needed);
}

static cl_mem create(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
  if (flags & CL_MEM_USE_HOST_PTR) return *code = CL_INVALID_HOST_PTR, NULL;
  return buffers++, clCreateBuffer(context, flags, size, host, code);
}

void enableOpenCL(void) { is_enabled = 1; }

void *loadOpenCLPointer(const char *name) {
  if (!is_enabled) return NULL;
  if (!strcmp(name, "clGetDeviceInfo")) return describe;
  return strcmp(name, "clCreateBuffer") ? dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name) : create;
}
