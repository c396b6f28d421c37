/* Paths are UTF-8. Files are always copied, since Windows would not let an update replace one that is mapped. */
#if defined _WIN32 && !defined INTA_BARE
#include "platform.h"

#define WIN32_LEAN_AND_MEAN
#include <io.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { LINE = 64, LONGEST_READ = 1 << 30, STACK_BYTES = 8 << 20, NS_PER_MS = 1000000, NS_PER_SECOND = 1000000000 };

static const char *last_failure(void) {
  switch (GetLastError()) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND: return "No such file or directory";
  case ERROR_ACCESS_DENIED: return "it is a folder, or access is denied";
  case ERROR_SHARING_VIOLATION: return "another program has locked it";
  case ERROR_NOT_ENOUGH_MEMORY:
  case ERROR_COMMITMENT_LIMIT: return "there is not enough memory";
  default: return "Windows could not read it";
  }
}

static void *pages(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
static BOOL protect(void *data, size_t size, DWORD access) { return VirtualProtect(data, size, access, &(DWORD){0}); }

static const char *read_range(HANDLE file, int64_t offset, size_t size, const void **data) {
  LARGE_INTEGER length;
  *data = NULL;
  if (GetFileType(file) != FILE_TYPE_DISK || !GetFileSizeEx(file, &length)) return "it is not a regular file";
  if (offset < 0 || offset > length.QuadPart || size > (uint64_t)(length.QuadPart - offset))
    return "the file is too short";
  if (!size) return NULL;
  char *copy = pages(size);
  if (!copy) return last_failure();
  for (size_t done = 0; done < size;) {
    OVERLAPPED at = {.Offset = (DWORD)(offset + done), .OffsetHigh = (DWORD)((offset + done) >> 32)};
    DWORD count;
    if (!ReadFile(file, copy + done, size - done < LONGEST_READ ? size - done : LONGEST_READ, &count, &at) || !count) {
      const char *failure = last_failure();
      os_unmap(copy, size);
      return failure;
    }
    done += count;
  }
  protect(copy, size, PAGE_READONLY);
  *data = copy;
  return NULL;
}

const char *os_map_range(int descriptor, int64_t offset, size_t size, const void **data) {
  return read_range(descriptor < 0 ? INVALID_HANDLE_VALUE : (HANDLE)_get_osfhandle(descriptor), offset, size, data);
}

const char *os_map_file(const char *path, const void **data, size_t *size) {
  const int count = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
  wchar_t *wide = calloc(count + 1, sizeof *wide);
  if (!wide) return "there is not enough memory";
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, count);
  const DWORD shared = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE file = CreateFileW(wide, GENERIC_READ, shared, NULL, OPEN_EXISTING, FILE_FLAG_SEQUENTIAL_SCAN, NULL);
  const char *failure = file == INVALID_HANDLE_VALUE ? last_failure() : NULL;
  free(wide);
  if (failure) return failure;
  LARGE_INTEGER length;
  *size = GetFileSizeEx(file, &length) ? length.QuadPart : 0;
  failure = read_range(file, 0, *size, data);
  CloseHandle(file);
  return failure;
}

void *os_map_code(const void *code, size_t size) {
  void *copy = pages(size);
  if (!copy) return NULL;
  memcpy(copy, code, size);
  if (protect(copy, size, PAGE_EXECUTE_READ) && FlushInstructionCache(GetCurrentProcess(), copy, size)) return copy;
  os_unmap(copy, size);
  return NULL;
}

void os_unmap(const void *data, size_t size) {
  if (size) VirtualFree((void *)data, 0, MEM_RELEASE);
}

/* The heap gives a large block fresh pages, which cost nothing until they are touched. */
void *os_allocate(uint64_t size) {
  void *start = size > SIZE_MAX / 2 ? NULL : calloc(1, size + LINE);
  if (!start) return NULL;
  void **data = (void **)(((uintptr_t)start + LINE) & -(uintptr_t)LINE);
  data[-1] = start;
  return data;
}

void os_free(void *data) {
  if (data) free(((void **)data)[-1]);
}

int64_t os_now_ns(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * NS_PER_SECOND + ticks.QuadPart % rate.QuadPart * NS_PER_SECOND / rate.QuadPart;
}

uint64_t os_cpu_capabilities(int word) {
  /* These are PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE and the like, which older headers lack. */
  enum { DOT_PRODUCT = 43, INT8_MATRICES = 66, HALVES = 67, BFLOATS = 68 };
#define IF_PRESENT(feature, bit) (IsProcessorFeaturePresent(feature) ? UINT64_C(1) << (bit) : 0)
  return word ? IF_PRESENT(INT8_MATRICES, OS_I8MM) | IF_PRESENT(BFLOATS, OS_BF16)
              : IF_PRESENT(DOT_PRODUCT, OS_DOTPROD) | IF_PRESENT(HALVES, OS_FULLFP16);
}

uint32_t os_fork_count(void) { return 0; }

struct os_thread {
  HANDLE handle;
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
  void (*main)(void *);
  void *argument;
};

static unsigned __stdcall enter(void *thread) {
  ((os_thread *)thread)->main(((os_thread *)thread)->argument);
  return 0;
}

int os_thread_start(os_thread **out, void (*main)(void *), void *argument) {
  os_thread *thread = *out = malloc(sizeof *thread);
  if (!thread) return 0;
  *thread = (os_thread){NULL, SRWLOCK_INIT, CONDITION_VARIABLE_INIT, main, argument};
  thread->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, enter, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  if (thread->handle) return 1;
  free(thread);
  *out = NULL;
  return 0;
}

void os_thread_join(os_thread *thread) {
  if (thread) WaitForSingleObject(thread->handle, INFINITE);
  os_thread_detach(thread);
}

void os_thread_detach(os_thread *thread) {
  if (thread) CloseHandle(thread->handle);
  free(thread);
}

void os_lock(os_thread *thread) {
  if (thread) AcquireSRWLockExclusive(&thread->lock);
}

void os_unlock(os_thread *thread) {
  if (thread) ReleaseSRWLockExclusive(&thread->lock);
}

/* A wait can end up to one tick of the system's timer early, so the clock says whether the time has passed. */
int os_wait(os_thread *thread, int64_t until_ns) {
  const int64_t left_ns = until_ns - os_now_ns(), left_ms = left_ns / NS_PER_MS + 1;
  if (!thread || left_ns <= 0) return 0;
  SleepConditionVariableSRW(&thread->changed, &thread->lock, left_ms < INFINITE ? left_ms : INFINITE, 0);
  return 1;
}

void os_notify(os_thread *thread) {
  if (thread) WakeAllConditionVariable(&thread->changed);
}

void os_yield(void) { SwitchToThread(); }
#endif
