/* Declares the part of OpenCL 1.2 that the gpu driver uses. It is found at run time, so no build needs its headers. */
#ifndef INTARSIA_GPU_H
#define INTARSIA_GPU_H

#include "any_gpu.h"

typedef void *cl_object;

enum {
  CL_DEVICE_TYPE_GPU = 4,
  CL_DEVICE_TYPE_ANY = 2 | 4 | 8,
  CL_MEM_READ_WRITE = 1,
  CL_MEM_READ_ONLY = 4,
  CL_MEM_ALLOC_HOST_PTR = 16,
  CL_MAP_READ = 1,
  CL_MAP_WRITE_INVALIDATE_REGION = 4,
  CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
  CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
  CL_DEVICE_NAME = 0x102b,
  CL_DRIVER_VERSION = 0x102d,
  CL_DEVICE_VERSION = 0x102f,
  CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11b0,
  CL_KERNEL_LOCAL_MEM_SIZE = 0x11b2,
};

#define CL_AFTER uint32_t, const cl_object *, cl_object * /* the events to wait for, and the one to make */

/* Lists each function's result, name and parameters. */
#define CL_FUNCTIONS(F)                                                                                             \
  F(int32_t, GetPlatformIDs, uint32_t, cl_object *, uint32_t *)                                                     \
  F(int32_t, GetDeviceIDs, cl_object, uint64_t, uint32_t, cl_object *, uint32_t *)                                  \
  F(int32_t, GetDeviceInfo, cl_object, uint32_t, size_t, void *, size_t *)                                          \
  F(cl_object, CreateContext, const intptr_t *, uint32_t, const cl_object *, void *, void *, int32_t *)             \
  F(cl_object, CreateCommandQueue, cl_object, cl_object, uint64_t, int32_t *)                                       \
  F(cl_object, CreateBuffer, cl_object, uint64_t, size_t, void *, int32_t *)                                        \
  F(cl_object, CreateProgramWithSource, cl_object, uint32_t, const char **, const size_t *, int32_t *)              \
  F(cl_object, CreateProgramWithBinary, cl_object, uint32_t, const cl_object *, const size_t *, const uint8_t **,   \
    int32_t *, int32_t *)                                                                                           \
  F(int32_t, BuildProgram, cl_object, uint32_t, const cl_object *, const char *, void *, void *)                    \
  F(int32_t, GetProgramInfo, cl_object, uint32_t, size_t, void *, size_t *)                                         \
  F(int32_t, GetProgramBuildInfo, cl_object, cl_object, uint32_t, size_t, void *, size_t *)                         \
  F(cl_object, CreateKernel, cl_object, const char *, int32_t *)                                                    \
  F(int32_t, GetKernelWorkGroupInfo, cl_object, cl_object, uint32_t, size_t, void *, size_t *)                      \
  F(int32_t, SetKernelArg, cl_object, uint32_t, size_t, const void *)                                               \
  F(int32_t, EnqueueNDRangeKernel, cl_object, cl_object, uint32_t, const size_t *, const size_t *, const size_t *,  \
    CL_AFTER)                                                                                                       \
  F(int32_t, EnqueueWriteBuffer, cl_object, cl_object, uint32_t, size_t, size_t, const void *, CL_AFTER)            \
  F(int32_t, EnqueueReadBuffer, cl_object, cl_object, uint32_t, size_t, size_t, void *, CL_AFTER)                   \
  F(void *, EnqueueMapBuffer, cl_object, cl_object, uint32_t, uint64_t, size_t, size_t, CL_AFTER, int32_t *)        \
  F(int32_t, EnqueueUnmapMemObject, cl_object, cl_object, void *, CL_AFTER)                                         \
  F(int32_t, EnqueueMarkerWithWaitList, cl_object, CL_AFTER)                                                        \
  F(int32_t, WaitForEvents, uint32_t, const cl_object *)                                                            \
  F(int32_t, Finish, cl_object)                                                                                     \
  F(int32_t, ReleaseEvent, cl_object)                                                                               \
  F(int32_t, ReleaseKernel, cl_object)                                                                              \
  F(int32_t, ReleaseProgram, cl_object)                                                                             \
  F(int32_t, ReleaseMemObject, cl_object)                                                                           \
  F(int32_t, ReleaseCommandQueue, cl_object)                                                                        \
  F(int32_t, ReleaseContext, cl_object)

typedef struct {
  gpu_device gpu;
#define CL_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
  CL_FUNCTIONS(CL_POINTER)
  cl_object id, context, queue;
  uint32_t maps; /* whether the host shares the device's memory, and maps it to copy */
  uint64_t max_local;
  uint64_t identity; /* a digest of the device's name and versions */
  char cache[1024];  /* the folder of built programs, or empty */
} cl_device;

/* gpu_device.c */
inta_status cl_open(cl_device *cl, const char *const *settings, inta_device_info *info, inta_error *error);
void cl_close(gpu_device *gpu);
inta_status cl_failed(inta_error *error, const char *action, int32_t code);

/* gpu_cache.c. `identity` is the device's name, the driver's version and the device's version. */
void cl_choose_cache(cl_device *cl, const char *const *settings, const char *const identity[3]);
inta_status cl_build(const cl_device *cl, const char *source, size_t size, cl_object *program, inta_error *error);

#endif
