/* Launches a kernel on threads of given speeds, and prints how many tasks each did in each launch.
   Time is simulated: each thread has a clock of its own, which only its tasks advance.

   Usage: uneven_cores TASKS LAUNCHES COST... [LAUNCHES COST...]..., with the nanoseconds of a task on each thread. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../runtime/core/pool.h"

enum { THREADS = 3, MOST_TASKS = 256 };
static _Thread_local int64_t clock_ns;
static _Thread_local int thread = -1;
static atomic_int threads_seen, begun, visits[MOST_TASKS];
static int tasks, costs[THREADS], done[THREADS];

int64_t os_now_ns(void) { return clock_ns; }

static void kernel(inta_frame *frame, void *const *operands, int32_t first, int32_t last, void *scratch) {
  (void)frame, (void)operands, (void)scratch;
  if (thread < 0) thread = ++threads_seen;
  /* The caller takes back a range that has not begun, so all wait until every range has. */
  for (begun += last - first; begun < tasks;) sched_yield();
  for (int task = first; task < last; task++) visits[task]++;
  done[thread] += last - first;
  clock_ns += (int64_t)(last - first) * costs[thread];
}

int main(int count, char **arguments) {
  if (count == 1) return printf("%u\n", pool_default_threads()) < 0;
  pool *threads = pool_create(THREADS - 1, 64);
  thread = 0, tasks = atoi(arguments[1]);
  for (char **phase = arguments + 2; phase < arguments + count; phase += 1 + THREADS) {
    for (int i = 0; i < THREADS; i++) costs[i] = atoi(phase[1 + i]);
    for (int launch = atoi(phase[0]); launch; launch--) {
      begun = 0;
      pool_launch(threads, NULL, kernel, NULL, tasks, NULL);
      for (int task = 0; task < tasks; task++)
        if (atomic_exchange(&visits[task], 0) != 1) return 1;
      for (int i = 0; i < THREADS; i++) printf("%d%c", done[i], i + 1 < THREADS ? ' ' : '\n'), done[i] = 0;
    }
  }
  pool_destroy(threads);
  return 0;
}
