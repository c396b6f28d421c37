/* Declares all that the core needs of an operating system. It is implemented by platform_posix.c, by
 * platform_windows.c, or with -DINTA_BARE by platform_bare.c. */
#ifndef INTARSIA_PLATFORM_H
#define INTARSIA_PLATFORM_H

#include <stddef.h>
#include <stdint.h>

#define OS_FOREVER INT64_MAX

/* Each maps a file's bytes at a multiple of 64, for os_unmap to free, and returns why it failed, or NULL. */
const char *os_map_file(const char *path, const void **data, size_t *size);
const char *os_map_range(int descriptor, int64_t offset, size_t size, const void **data);

void *os_map_code(const void *code, size_t size); /* Returns an executable copy, or NULL. */
void os_unmap(const void *data, size_t size);

void *os_allocate(uint64_t size); /* Returns zeroed, 64-byte aligned memory, or NULL. */
void os_free(void *data);

int64_t os_now_ns(void);
/* Returns Linux's AT_HWCAP or AT_HWCAP2. Other systems set these bits of them, as Linux does on 64-bit Arm. */
uint64_t os_cpu_capabilities(int word);
enum { OS_FULLFP16 = 10, OS_DOTPROD = 20, /* in the second word: */ OS_I8MM = 13, OS_BF16 = 14 };
uint32_t os_fork_count(void); /* The count differs in a forked child, where no other thread survives. */

/* A thread, with one lock and one condition for those who talk to it. */
typedef struct os_thread os_thread;

/* Sets `*thread` before it runs. Returns 0 where there are no threads; the functions below then accept NULL. */
int os_thread_start(os_thread **thread, void (*main)(void *), void *argument);
void os_thread_join(os_thread *);
void os_thread_detach(os_thread *); /* A thread calls this on itself, as its last act. */
void os_lock(os_thread *);
void os_unlock(os_thread *);
int os_wait(os_thread *, int64_t until_ns); /* Returns 0 once the time has passed. */
void os_notify(os_thread *);
void os_yield(void);

#endif
