#if !defined _WIN32 && !defined INTA_BARE
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "platform.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#else
#define MAP_POPULATE 0
#endif
#ifdef __APPLE__
#include <TargetConditionals.h>
#include <sys/sysctl.h>
#endif

enum { LINE = 64, HUGE_PAGE = 2 << 20, LEAST_FILE_MAPPED = 64 << 20 };

/* Returns a mapping that holds a copy of the file, so that writing over the file cannot harm a running model. */
static void *read_file(int file, int64_t offset, size_t size) {
  char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return copy;
#ifdef MADV_HUGEPAGE
  madvise(copy, size, MADV_HUGEPAGE);
#endif
  ssize_t count = 1; /* A file that has shrunk leaves zeros, which its checksum then refuses. */
  for (size_t done = 0; count && done < size; done += count > 0 ? count : 0)
    if ((count = pread(file, copy + done, size - done, offset + done)) < 0 && errno != EINTR)
      return munmap(copy, size), MAP_FAILED;
  mprotect(copy, size, PROT_READ);
  return copy;
}

/* Pages are 16 kB on Apple's processors and on newer Android devices. */
static size_t into_page(uint64_t offset) { return offset % sysconf(_SC_PAGESIZE); }

const char *os_map_range(int file, int64_t offset, size_t size, const void **data) {
  struct stat about;
  *data = NULL;
  if (fstat(file, &about)) return strerror(errno);
  if (!S_ISREG(about.st_mode)) return "it is not a regular file";
  if (offset < 0 || offset > about.st_size || size > (uint64_t)(about.st_size - offset)) return "the file is too short";
  if (!size) return NULL;
  const int in_place = size >= LEAST_FILE_MAPPED && offset % LINE == 0;
  const size_t lead = in_place ? into_page(offset) : 0;
  const char *start = in_place ? mmap(NULL, lead + size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, offset - lead)
                               : read_file(file, offset, size);
  if (start == MAP_FAILED) return strerror(errno);
  *data = start + lead;
  return NULL;
}

const char *os_map_file(const char *path, const void **data, size_t *size) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return strerror(errno);
  struct stat about;
  *size = fstat(file, &about) ? 0 : about.st_size;
  const char *failure = os_map_range(file, 0, *size, data);
  close(file);
  return failure;
}

void *os_map_code(const void *code, size_t size) {
#if defined __APPLE__ && TARGET_OS_IPHONE
  return NULL; /* iOS may grant the request, and then kills the process that runs unsigned code. */
#endif
  char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return NULL;
  memcpy(copy, code, size);
  __builtin___clear_cache(copy, copy + size);
  if (!mprotect(copy, size, PROT_READ | PROT_EXEC)) return copy;
  munmap(copy, size);
  return NULL;
}

void os_unmap(const void *data, size_t size) {
  const size_t lead = into_page((uintptr_t)data);
  if (size) munmap((char *)data - lead, lead + size);
}

/* This header lies just before the memory that os_allocate returns. */
typedef struct {
  void *start;
  size_t mapped; /* the size of the mapping, or 0 if the memory is from malloc */
} allocation;

/* From this size on, memory is mapped. The address sanitizer can neither guard nor limit a mapping, so it gets none. */
#ifdef __SANITIZE_ADDRESS__
#define LEAST_MAPPED SIZE_MAX
#else
#define LEAST_MAPPED (HUGE_PAGE / 2)
#endif

void *os_allocate(uint64_t size) {
  if (size > SIZE_MAX / 2) return NULL;
  allocation made = {0};
  char *data;
  if (size < LEAST_MAPPED) {
    if (posix_memalign(&made.start, LINE, LINE + size)) return NULL;
    data = memset((char *)made.start + LINE, 0, size);
  } else {
    size_t whole = (size + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE;
    made.mapped = whole + HUGE_PAGE;
    made.start = mmap(NULL, made.mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made.start == MAP_FAILED) return NULL;
    data = (char *)(((uintptr_t)made.start + HUGE_PAGE) & -(uintptr_t)HUGE_PAGE);
#ifdef MADV_HUGEPAGE
    madvise(data, whole, MADV_HUGEPAGE);
#endif
  }
  ((allocation *)data)[-1] = made;
  return data;
}

void os_free(void *data) {
  if (!data) return;
  allocation made = ((allocation *)data)[-1];
  if (made.mapped)
    munmap(made.start, made.mapped);
  else
    free(made.start);
}

int64_t os_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

#ifdef __APPLE__
static uint64_t if_present(const char *name, int bit) {
  int value = 0;
  sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0);
  return (uint64_t)(value != 0) << bit;
}
#endif

uint64_t os_cpu_capabilities(int word) {
#ifdef __linux__
  return getauxval(word ? AT_HWCAP2 : AT_HWCAP);
#elif defined __APPLE__ && defined __x86_64__
  return word ? 0 : if_present("hw.optional.avx512f", 0);
#elif defined __APPLE__
  return word ? if_present("hw.optional.arm.FEAT_I8MM", OS_I8MM) | if_present("hw.optional.arm.FEAT_BF16", OS_BF16)
              : if_present("hw.optional.arm.FEAT_DotProd", OS_DOTPROD) |
                    if_present("hw.optional.arm.FEAT_FP16", OS_FULLFP16);
#else
  (void)word;
  return 0;
#endif
}

static uint32_t forks;
static void count_fork(void) { forks++; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }
uint32_t os_fork_count(void) { return forks; }

struct os_thread {
  pthread_t id;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  void (*main)(void *);
  void *argument;
};

static void *enter(void *thread) {
  ((os_thread *)thread)->main(((os_thread *)thread)->argument);
  return NULL;
}

static void discard(os_thread *thread) {
  pthread_cond_destroy(&thread->changed);
  pthread_mutex_destroy(&thread->lock);
  free(thread);
}

int os_thread_start(os_thread **out, void (*main)(void *), void *argument) {
  os_thread *thread = *out = calloc(1, sizeof *thread);
  if (!thread) return 0;
  thread->main = main;
  thread->argument = argument;
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
#ifndef __APPLE__
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
#endif
  pthread_cond_init(&thread->changed, &monotonic);
  pthread_condattr_destroy(&monotonic);
  pthread_mutex_init(&thread->lock, NULL);

  pthread_attr_t roomy; /* musl's default of 128 kB is too little for a vendor's compiler. */
  pthread_attr_init(&roomy);
  pthread_attr_setstacksize(&roomy, 8 << 20);
  int failed = pthread_create(&thread->id, &roomy, enter, thread);
  pthread_attr_destroy(&roomy);
  if (failed) {
    discard(thread);
    *out = NULL;
  }
  return !failed;
}

void os_thread_join(os_thread *thread) {
  if (thread) {
    pthread_join(thread->id, NULL);
    discard(thread);
  }
}

void os_thread_detach(os_thread *thread) {
  if (thread) {
    pthread_detach(pthread_self());
    discard(thread);
  }
}

void os_lock(os_thread *thread) {
  if (thread) pthread_mutex_lock(&thread->lock);
}

void os_unlock(os_thread *thread) {
  if (thread) pthread_mutex_unlock(&thread->lock);
}

int os_wait(os_thread *thread, int64_t until_ns) {
  if (!thread) return 0;
  if (until_ns == OS_FOREVER) return !pthread_cond_wait(&thread->changed, &thread->lock);
#ifdef __APPLE__
  int64_t left = until_ns - os_now_ns();
  struct timespec span = {left / 1000000000, left % 1000000000};
  return left > 0 && !pthread_cond_timedwait_relative_np(&thread->changed, &thread->lock, &span);
#else
  struct timespec until = {until_ns / 1000000000, until_ns % 1000000000};
  return !pthread_cond_timedwait(&thread->changed, &thread->lock, &until);
#endif
}

void os_notify(os_thread *thread) {
  if (thread) pthread_cond_broadcast(&thread->changed);
}

void os_yield(void) { sched_yield(); }
#endif
