/* A launch touches one cache line for each worker and makes no system call, unless the worker fell asleep.
   A range that its worker has not begun by the time the caller is free is taken back, so a worker
   without a core costs nothing.

   Cores differ in speed, and the system moves threads between them. So each thread's speed is measured in every
   launch, and ranges are sized by it. Smaller pieces from a queue would cost more: a kernel redoes the work at the
   edges of each range. */
#include "pool.h"

enum { IDLE, POSTED, TAKEN, QUIT };
enum { SPINS_PER_CHECK = 256, BUSY_SPIN_NS = 2000000, IDLE_SPIN_NS = 200000 };

/* The fastest thread has FULL_SPEED. While every speed is at least ALIKE, the ranges stay even despite noise. */
enum { FULL_SPEED = 1 << 16, ALIKE = FULL_SPEED * 4 / 5, LEAST_SPEED = FULL_SPEED / 16 };
/* Speeds are averaged over about MEMORY_NS of work, of which one launch counts for LONGEST_NS at most. */
enum { MEMORY_NS = 1 << 21, LONGEST_NS = MEMORY_NS / 8, IDLE_RECOVERY = 8 };

/* A thread's speed and share of the tasks. Only the launching thread uses these. */
typedef struct {
  int32_t speed, tasks;
  int64_t took_ns; /* 0 if the thread did no task in the last launch */
} share;

typedef struct {
  _Alignas(64) atomic_int state;
  atomic_bool asleep;
  int32_t first, last;
  inta_frame *frame;
  inta_kernel *kernel;
  void *const *operands;
  int64_t took_ns;
  _Alignas(64) void *scratch;
  os_thread *thread;
  const atomic_bool *busy;
} worker;

struct pool {
  uint32_t count;
  share *shares; /* the caller's share, and then each worker's */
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
    const int64_t start = os_now_ns();
    w->kernel(w->frame, w->operands, w->first, w->last, w->scratch);
    w->took_ns = os_now_ns() - start;
    atomic_store_explicit(&w->state, IDLE, memory_order_release);
  }
}

/* Divides the tasks in proportion to the threads' speeds, so that the last thread finishes soonest. */
static void divide(share *shares, int32_t threads, int32_t tasks) {
  share *const end = shares + threads;
  int64_t total = 0;
  bool are_alike = true;
  for (share *s = shares; s < end; s++) total += s->speed, are_alike &= s->speed >= ALIKE;
  int32_t left = tasks;
  for (share *s = shares; s < end; s++) {
    s->tasks = are_alike ? tasks / threads + (s - shares < tasks % threads) : (int64_t)tasks * s->speed / total;
    left -= s->tasks;
  }
  for (; left; left--) {
    share *best = shares;
    for (share *s = shares; s < end; s++)
      if ((s->tasks + INT64_C(1)) * best->speed < (best->tasks + INT64_C(1)) * s->speed) best = s;
    best->tasks++;
  }
}

static float rate(const share *s) { return s->took_ns > 0 ? (float)s->tasks / (float)s->took_ns : 0; }

/* Moves each speed towards what the launch showed. An idle thread's speed creeps up, so that it is tried again. */
static void learn(share *shares, int32_t threads) {
  share *const end = shares + threads, *fastest = shares;
  for (share *s = shares; s < end; s++)
    if (rate(s) > rate(fastest)) fastest = s;
  if (fastest->took_ns <= 0) return;
  const int64_t weight = fastest->took_ns < LONGEST_NS ? fastest->took_ns : LONGEST_NS;
  for (share *s = shares; s < end; s++) {
    const int32_t seen = s->took_ns > 0 ? (int32_t)(FULL_SPEED * rate(s) / rate(fastest)) : FULL_SPEED;
    s->speed += (int32_t)((seen - s->speed) * weight / MEMORY_NS / (s->took_ns > 0 ? 1 : IDLE_RECOVERY));
    if (s->speed < LEAST_SPEED) s->speed = LEAST_SPEED;
  }
}

void pool_launch(pool *p, inta_frame *frame, inta_kernel *kernel, void *const *operands, int32_t tasks, void *scratch) {
  share *const own = p->shares, *const theirs = own + 1;
  divide(p->shares, (int32_t)p->count + 1, tasks);
  int32_t next = own->tasks;
  for (uint32_t i = 0; i < p->count; i++) {
    worker *w = &p->workers[i];
    if (!theirs[i].tasks) continue;
    w->first = next;
    w->last = next += theirs[i].tasks;
    w->frame = frame;
    w->kernel = kernel;
    w->operands = operands;
    w->took_ns = 0;
    post(w, POSTED);
  }
  const int64_t start = os_now_ns();
  if (own->tasks) kernel(frame, operands, 0, own->tasks, scratch);
  own->took_ns = own->tasks ? os_now_ns() - start : 0;
  for (worker *w = p->workers; w < p->workers + p->count; w++) {
    /* A caller that was too slow to be given any task leaves the workers a moment to begin. */
    for (unsigned spins = 0; !own->tasks && spins < SPINS_PER_CHECK && peek(w) == POSTED; spins++) relax();
    if (peek(w) == POSTED && take(w, IDLE)) kernel(frame, operands, w->first, w->last, scratch);
  }
  for (uint32_t i = 0; i < p->count; i++) {
    for (unsigned spins = 1; peek(&p->workers[i]) != IDLE; spins++)
      if (spins % (4 * SPINS_PER_CHECK))
        relax();
      else
        os_yield();
    theirs[i].took_ns = theirs[i].tasks ? p->workers[i].took_ns : 0;
  }
  learn(p->shares, (int32_t)p->count + 1);
}

void pool_set_busy(pool *p, bool busy) { atomic_store_explicit(&p->busy, busy, memory_order_relaxed); }

pool *pool_create(uint32_t workers, uint64_t scratch_bytes) {
  pool *p = os_allocate(sizeof *p + workers * sizeof(worker) + (workers + 1) * sizeof(share));
  if (p) p->shares = (share *)(p->workers + workers);
  for (uint32_t i = 0; p && i <= workers; i++) p->shares[i].speed = FULL_SPEED;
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
    } /* Fewer threads give the same answer. */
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
