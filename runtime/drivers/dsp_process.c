#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dsp.h"

#ifndef __linux__ /* qemu's user mode is for Linux alone. Elsewhere this compiles, and finds no emulator. */
#define memfd_create(name, flags) (errno = ENOSYS, -1)
#define SOCK_CLOEXEC 0
#endif

extern char **environ;

enum { MARGIN = 256, GUEST_PAGE = 64 << 10, MAX_MEMORY = 1 << 30 };

inta_status dsp_memory_create(dsp_memory *memory, size_t size, inta_error *error) {
  if (size > MAX_MEMORY) return inta_fail(error, INTA_DEVICE_FAILED, "it needs %zu bytes, and the DSP has 1 GiB", size);
  const uint32_t file_size = (size + 2 * MARGIN + GUEST_PAGE - 1) / GUEST_PAGE * GUEST_PAGE;
  const int file = memfd_create("intarsia-dsp", MFD_CLOEXEC);
  uint8_t *mapped = MAP_FAILED;
  if (file >= 0 && !ftruncate(file, file_size))
    mapped = mmap(NULL, file_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) {
    inta_fail(error, INTA_DEVICE_FAILED, "memory cannot be shared with it: %s", strerror(errno));
    if (file >= 0) close(file);
    return error->status;
  }
  *memory = (dsp_memory){file, mapped + MARGIN, file_size};
  return INTA_OK;
}

void dsp_memory_destroy(dsp_memory *memory) {
  if (!memory->data) return;
  munmap(memory->data - MARGIN, memory->file_size);
  close(memory->file);
  memory->data = NULL;
}

int dsp_file_of(const void *bytes, size_t size) {
  const int file = memfd_create("intarsia-dsp-program", MFD_CLOEXEC);
  if (file < 0 || write(file, bytes, size) == (ssize_t)size) return file;
  close(file);
  return -1;
}

/* Returns 0 or an errno. The process has a group of its own, so that Ctrl-C is the application's to handle. */
static int spawn(pid_t *id, char *const *arguments, int channel, const int *files, int count) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  int failure = posix_spawn_file_actions_init(&actions);
  if (failure) return failure;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  /* Each file is first copied out of the way of the numbers that the files are to have. */
  int copies[DSP_MAX_FILES + 2], made = 0;
  for (; made < count + 2 && !failure; made++) {
    copies[made] = fcntl(made < 2 ? channel : files[made - 2], F_DUPFD_CLOEXEC, DSP_FIRST_FILE + DSP_MAX_FILES);
    const int number = made < 2 ? made : DSP_FIRST_FILE + made - 2;
    failure = copies[made] < 0 ? errno : posix_spawn_file_actions_adddup2(&actions, copies[made], number);
  }
  if (!failure) failure = posix_spawnp(id, arguments[0], &actions, &attributes, arguments, environ);
  while (made--)
    if (copies[made] >= 0) close(copies[made]);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

inta_status dsp_start(dsp_process *process, const char *emulator, const char *argument, const int *files, int count,
                      inta_error *error) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
    return inta_fail(error, INTA_DEVICE_LOST, "no channel can be made to it: %s", strerror(errno));
  pid_t id;
  const int failure = spawn(&id, (char *const[]){(char *)emulator, (char *)argument, NULL}, ends[1], files, count);
  close(ends[1]);
  if (!failure) return *process = (dsp_process){id, ends[0]}, INTA_OK;
  close(ends[0]);
  return inta_fail(error, INTA_DEVICE_LOST, "%s cannot be started (%s): install qemu-user, or set dsp.emulator",
                   emulator, strerror(failure));
}

/* Ends the process and returns the status of `waitpid`. A process that has already ended keeps its own status. */
static int end(dsp_process *process) {
  int status = 0;
  if (!waitpid(process->id, &status, WNOHANG)) {
    kill(process->id, SIGKILL);
    while (waitpid(process->id, &status, 0) < 0 && errno == EINTR) {
    }
  }
  close(process->channel);
  process->id = 0;
  return status;
}

void dsp_stop(dsp_process *process) {
  if (process->id) end(process);
}

static inta_status lost(dsp_process *process, inta_error *error) {
  const int status = end(process);
  if (WIFSIGNALED(status)) return inta_fail(error, INTA_DEVICE_LOST, "its process died of signal %d", WTERMSIG(status));
  return inta_fail(error, INTA_DEVICE_LOST, "its process ended with status %d", WEXITSTATUS(status));
}

inta_status dsp_send(dsp_process *process, const void *bytes, size_t size, inta_error *error) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = send(process->channel, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return lost(process, error);
    if (count > 0) done += count;
  }
  return INTA_OK;
}

inta_status dsp_receive(dsp_process *process, void *bytes, size_t size, int64_t timeout_us, inta_error *error) {
  const int timeout_ms = !timeout_us || timeout_us / 1000 >= INT_MAX ? -1 : timeout_us / 1000 + 1;
  for (size_t done = 0; done < size;) {
    const int ready = poll(&(struct pollfd){.fd = process->channel, .events = POLLIN}, 1, timeout_ms);
    if (!ready) return end(process), inta_fail(error, INTA_DEVICE_LOST, "it did not answer in %d ms", timeout_ms);
    const ssize_t count = ready < 0 ? -1 : recv(process->channel, (char *)bytes + done, size - done, 0);
    if (!count || (count < 0 && errno != EINTR)) return lost(process, error);
    if (count > 0) done += count;
  }
  return INTA_OK;
}
