/* A launch touches one cache line for each worker and makes no system call, unless the worker fell asleep.
   A range that its worker has not begun by the time the caller is free is taken back, so a worker
   without a core costs nothing. */
#include "pool.h"

enum { IDLE, POSTED, TAKEN, QUIT };
enum { SPINS_PER_CHECK = 256, BUSY_SPIN_NS = 2000000, IDLE_SPIN_NS = 200000 };

typedef struct {
  _Alignas(64) atomic_int state;
  atomic_bool asleep;
  int32_t first, last;
  inta_frame *frame;
  inta_kernel *kernel;
  void *const *operands;
  _Alignas(64) void *scratch;
  os_thread *thread;
  const atomic_bool *busy;
} worker;

struct pool {
  uint32_t count;
  _Alignas(64) atomic_bool busy;
  worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static int peek(worker *w) { return atomic_load_explicit(&w->state, memory_order_acquire); }

static bool take(worker *w, int next) { return atomic_compare_exchange_strong(&w->state, &(int){POSTED}, next); }

static void sleep_until_posted(worker *w) {
  os_lock(w->thread);
  w->asleep = true;
  while (w->asleep && w->state == IDLE) os_wait(w->thread, OS_FOREVER);
  w->asleep = false;
  os_unlock(w->thread);
}

static void post(worker *w, int state) {
  w->state = state;
  if (!w->asleep) return;
  os_lock(w->thread);
  w->asleep = false;
  os_unlock(w->thread);
  os_notify(w->thread);
}

static int await_post(worker *w) {
  int64_t since = 0;
  int state;
  for (unsigned spins = 1; (state = peek(w)) == IDLE; spins++) {
    relax();
    if (spins % SPINS_PER_CHECK) continue;
    int64_t now = os_now_ns();
    if (!since) {
      since = now;
    } else if (now - since > (*w->busy ? BUSY_SPIN_NS : IDLE_SPIN_NS)) {
      sleep_until_posted(w);
      since = 0;
    } else {
      os_yield();
    }
  }
  return state;
}

static void work(void *argument) {
  worker *w = argument;
  while (await_post(w) != QUIT) {
    if (!take(w, TAKEN)) continue;
    w->kernel(w->frame, w->operands, w->first, w->last, w->scratch);
    atomic_store_explicit(&w->state, IDLE, memory_order_release);
  }
}

/* Where the first `part` of `parts` ranges end. The longer ranges come first. */
static int32_t boundary(int32_t tasks, int32_t part, int32_t parts) {
  return tasks / parts * part + (part < tasks % parts ? part : tasks % parts);
}

void pool_launch(pool *p, inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  int32_t parts = tasks <= (int32_t)p->count ? tasks : (int32_t)p->count + 1;
  worker *const end = p->workers + parts - 1;
  for (int32_t part = 1; part < parts; part++) {
    worker *w = &p->workers[part - 1];
    w->first = boundary(tasks, part, parts);
    w->last = boundary(tasks, part + 1, parts);
    w->frame = frame;
    w->kernel = kernel;
    w->operands = operands;
    post(w, POSTED);
  }
  kernel(frame, operands, 0, boundary(tasks, 1, parts), scratch);
  for (worker *w = p->workers; w < end; w++)
    if (peek(w) == POSTED && take(w, IDLE)) kernel(frame, operands, w->first, w->last, scratch);
  for (worker *w = p->workers; w < end; w++)
    for (unsigned spins = 1; peek(w) != IDLE; spins++)
      if (spins % (4 * SPINS_PER_CHECK))
        relax();
      else
        os_yield();
}

void pool_set_busy(pool *p, bool busy) { atomic_store_explicit(&p->busy, busy, memory_order_relaxed); }

pool *pool_create(uint32_t workers, uint64_t scratch_bytes) {
  pool *p = os_allocate(sizeof *p + workers * sizeof(worker));
  for (; p && p->count < workers; p->count++) {
    worker *w = &p->workers[p->count];
    w->busy = &p->busy;
    if (!(w->scratch = os_allocate(scratch_bytes))) {
      pool_destroy(p);
      return NULL;
    }
    if (!os_thread_start(&w->thread, work, w)) {
      os_free(w->scratch);
      return p;
    } /* fewer threads give the same answer */
  }
  return p;
}

void pool_destroy(pool *p) {
  for (uint32_t i = 0; p && i < p->count; i++) {
    post(&p->workers[i], QUIT);
    os_thread_join(p->workers[i].thread);
    os_free(p->workers[i].scratch);
  }
  os_free(p);
}
