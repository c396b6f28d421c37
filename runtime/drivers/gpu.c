/* Runs a GPU blob with OpenCL. */
#include "gpu.h"

#include <stdlib.h>

typedef struct {
  cl_object program, kernels[];
} cl_built;

/* Arm's guide says that a Mali copies any host memory that it is lent, and shares only what its driver allocates. */
static inta_status create(gpu_device *gpu, gpu_buffer *buffer, gpu_use use, inta_error *error) {
  const cl_device *cl = (cl_device *)gpu;
  const uint64_t access = use == GPU_FOR_TENSORS ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
  int32_t code;
  buffer->handle =
      cl->CreateBuffer(cl->context, access | (cl->maps ? CL_MEM_ALLOC_HOST_PTR : 0), buffer->size, NULL, &code);
  return buffer->handle ? INTA_OK : cl_failed(error, "allocate the device's memory", code);
}

static void destroy(gpu_device *gpu, gpu_buffer *buffer) { ((cl_device *)gpu)->ReleaseMemObject(buffer->handle); }

static int32_t copy(const cl_device *cl, cl_object buffer, size_t offset, void *data, size_t size, int is_upload) {
  if (!cl->maps && is_upload) return cl->EnqueueWriteBuffer(cl->queue, buffer, 1, offset, size, data, 0, NULL, NULL);
  if (!cl->maps) return cl->EnqueueReadBuffer(cl->queue, buffer, 1, offset, size, data, 0, NULL, NULL);
  int32_t code;
  const uint64_t access = is_upload ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ;
  void *mapped = cl->EnqueueMapBuffer(cl->queue, buffer, 1, access, offset, size, 0, NULL, NULL, &code);
  if (code) return code;
  memcpy(is_upload ? mapped : data, is_upload ? data : mapped, size);
  return cl->EnqueueUnmapMemObject(cl->queue, buffer, mapped, 0, NULL, NULL);
}

static inta_status write_buffer(gpu_device *gpu, const gpu_buffer *buffer, uint64_t offset, const void *data,
                                size_t size, inta_error *error) {
  const int32_t code = copy((cl_device *)gpu, buffer->handle, offset, (void *)data, size, 1);
  return code ? cl_failed(error, "upload a tensor", code) : INTA_OK;
}

/* A kernel that needs many registers may be allowed a smaller group than the device's largest. */
static inta_status check_limits(const cl_device *cl, cl_object kernel, uint32_t group, inta_error *error) {
  size_t allowed = 0;
  uint64_t local = 0;
  int32_t code = cl->GetKernelWorkGroupInfo(kernel, cl->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof allowed, &allowed, NULL);
  if (!code) code = cl->GetKernelWorkGroupInfo(kernel, cl->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local, &local, NULL);
  if (code) return cl_failed(error, "tell a kernel's limits", code);
  if (local <= cl->max_local) return gpu_check_group(&cl->gpu, group, allowed, error);
  return inta_fail(error, INTA_DEVICE_FAILED, "a kernel needs %llu bytes of local memory, and this GPU has %llu",
                   (unsigned long long)local, (unsigned long long)cl->max_local);
}

static inta_status build(gpu_device *gpu, gpu_program *p, inta_error *error) {
  const cl_device *cl = (cl_device *)gpu;
  cl_built *built = p->built = calloc(1, sizeof *built + p->counts.kernels * sizeof *built->kernels);
  if (!built) return gpu_no_memory(error);
  if (cl_build(cl, p->code, p->end - p->code - !p->end[-1], &built->program, error)) return error->status;
  for (const gpu_launch *l = p->launches; l < p->launches + p->counts.launches; l++) {
    cl_object *kernel = &built->kernels[l->kernel];
    char name[16];
    int32_t code;
    if (*kernel) continue;
    snprintf(name, sizeof name, "k%u", (unsigned)l->kernel);
    if (!(*kernel = cl->CreateKernel(built->program, name, &code))) return cl_failed(error, "find a kernel", code);
    if (check_limits(cl, *kernel, l->group, error)) return error->status;
  }
  return INTA_OK;
}

static void discard(gpu_device *gpu, gpu_program *p) {
  const cl_device *cl = (cl_device *)gpu;
  cl_built *built = p->built;
  for (uint32_t i = 0; i < p->counts.kernels; i++)
    if (built->kernels[i]) cl->ReleaseKernel(built->kernels[i]);
  if (built->program) cl->ReleaseProgram(built->program);
  free(built);
}

static inta_status enqueue(const cl_device *cl, const inta_call *call, const gpu_launch *l, inta_error *error) {
  const gpu_program *p = call->program;
  const cl_object kernel = ((cl_built *)p->built)->kernels[l->kernel];
  const int64_t groups = gpu_groups(call, l);
  if (groups <= 0) return groups ? gpu_malformed(error) : INTA_OK;
  int32_t code = 0;
  for (uint32_t i = 0; i < l->operands.count && !code; i++) {
    uint64_t offset;
    const gpu_buffer *buffer = gpu_locate(&cl->gpu, call, &p->operands[l->operands.first + i], &offset);
    if (!buffer) return gpu_malformed(error);
    code = cl->SetKernelArg(kernel, 2 * i, sizeof buffer->handle, &buffer->handle);
    /* Version 1 took all 64 bits. The host is little-endian. */
    if (!code) code = cl->SetKernelArg(kernel, 2 * i + 1, p->counts.version == 1 ? 8 : 4, &offset);
  }
  const size_t group = l->group, items = group * groups;
  if (!code) code = cl->EnqueueNDRangeKernel(cl->queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
  return code ? cl_failed(error, "launch a kernel", code) : INTA_OK;
}

/* After a kernel has failed, OpenCL promises nothing of its context. */
static inta_status await_kernels(const cl_device *cl, inta_error *error) {
  cl_object marker;
  int32_t code = cl->EnqueueMarkerWithWaitList(cl->queue, 0, NULL, &marker);
  if (code) return cl_failed(error, "finish a region", code);
  code = cl->WaitForEvents(1, &marker);
  cl->ReleaseEvent(marker);
  return code ? (cl_failed(error, "run a kernel", code), error->status = INTA_DEVICE_LOST) : INTA_OK;
}

static inta_status run(gpu_device *gpu, const inta_call *call, const gpu_download *downloads, uint32_t count,
                       inta_error *error) {
  const cl_device *cl = (cl_device *)gpu;
  const gpu_program *p = call->program;
  const gpu_rows launches = p->entries[call->entry];
  inta_status status = INTA_OK;
  for (uint32_t i = 0; i < launches.count && !status; i++)
    status = enqueue(cl, call, &p->launches[launches.first + i], error);
  if (!status) status = await_kernels(cl, error);
  for (const gpu_download *d = downloads; d < downloads + count && !status; d++) {
    const int32_t code = copy(cl, d->buffer->handle, d->offset, d->target, d->size, 0);
    if (code) status = cl_failed(error, "download a tensor", code);
  }
  if (status) cl->Finish(cl->queue);
  return status;
}

static const gpu_api OPENCL = {"gpu", "INCL", 1, create, destroy, write_buffer, build, discard, run, cl_close};

static inta_status probe(void *context, const char *const *settings, void **device, inta_device_info *info,
                         inta_error *error) {
  (void)context;
  cl_device *cl = calloc(1, sizeof *cl);
  if (!cl) return gpu_no_memory(error);
  cl->gpu.api = &OPENCL;
  if (cl_open(cl, settings, info, error)) return gpu_close(cl), error->status;
  *device = cl;
  return INTA_OK;
}

const inta_driver inta_gpu_driver = GPU_DRIVER("gpu", probe);
