/* count_calls MODEL.fnn: counts allocations, locks and new threads in set-up and after it.
 * The program's own malloc and the rest stand in front of the C library's, for libfastnn too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fastnn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static _Atomic long allocations, locks, threads;

#define COUNT(counter, result, name, parameters, arguments)          \
  result name parameters {                                           \
    ++counter;                                                       \
    return ((result(*) parameters)dlsym(RTLD_NEXT, #name))arguments; \
  }

// clang-format off
COUNT(allocations, void*, malloc, (size_t n), (n))
COUNT(allocations, void*, calloc, (size_t n, size_t size), (n, size))
COUNT(allocations, void*, realloc, (void* p, size_t n), (p, n))
COUNT(allocations, void*, aligned_alloc, (size_t alignment, size_t n), (alignment, n))
COUNT(allocations, int, posix_memalign, (void** p, size_t alignment, size_t n), (p, alignment, n))
COUNT(allocations, void*, mmap, (void* p, size_t n, int a, int b, int c, off_t d), (p, n, a, b, c, d))
COUNT(locks, int, pthread_mutex_lock, (pthread_mutex_t* lock), (lock))
COUNT(locks, int, pthread_rwlock_rdlock, (pthread_rwlock_t* lock), (lock))
COUNT(locks, int, pthread_rwlock_wrlock, (pthread_rwlock_t* lock), (lock))
COUNT(threads, int, pthread_create,
      (pthread_t* t, const pthread_attr_t* a, void* (*f)(void*), void* p), (t, a, f, p))
// clang-format on

enum { ROWS = 40, WIDTH = 256 };
static fastnn_context *context, *widening_context;
static fastnn_plan* plan;
static float *x, *y, weight[WIDTH * WIDTH];

static void check(fastnn_status status) {
  if (status == FASTNN_OK) return;
  fprintf(stderr, "%s\n", fastnn_last_error());
  exit(EXIT_FAILURE);
}

/* Prints the counts since the last call. */
static void report(const char* phase) {
  if (phase) printf("%s %ld %ld %ld\n", phase, allocations, locks, threads);
  allocations = locks = threads = 0;
}

/* On a new thread and from the first call on, so that nothing can hide in a warm-up. */
static void* run(void* unused) {
  report(NULL);
  for (int64_t rows = 1; rows <= ROWS; rows += 13) {
    check(fastnn_predict(context, rows, x, y));
    check(fastnn_predict(widening_context, rows, x, y));
    check(fastnn_jacobian(context, rows, x, y));
    check(fastnn_plan_run(plan, rows, x, y));
  }
  report("running");
  return unused;
}

int main(int argc, char** argv) {
  if (argc != 2) return EXIT_FAILURE;
  fastnn_model* model;
  fastnn_model_info info;
  const fastnn_context_config usual = {.rows = 16, .jacobian = 1},
                              bytes = {.x_dtype = FASTNN_UINT8};
  report(NULL);
  check(fastnn_model_load(argv[1], FASTNN_CPU, &model));
  check(fastnn_model_describe(model, &info));
  check(fastnn_context_create(model, &usual, &context));
  check(fastnn_context_create(model, &bytes, &widening_context));
  check(fastnn_plan_dense(FASTNN_FLOAT32, WIDTH, WIDTH, weight, NULL, NULL, &plan));
  report("set-up");

  x = calloc(ROWS * (info.input.size + WIDTH), sizeof *x);
  y = calloc(ROWS * (info.input.size * info.output.size + WIDTH), sizeof *y);
  pthread_t thread;
  pthread_create(&thread, NULL, run, NULL);
  pthread_join(thread, NULL);

  /* This shows that the counters count: a kernel's cache takes a lock, and it is asked to thread.
   */
  const fastnn_options two = {.threads = 2};
  static float dx[WIDTH * WIDTH], dweight[WIDTH * WIDTH];
  report(NULL);
  check(fastnn_dense_backward(FASTNN_FLOAT32, WIDTH, WIDTH, WIDTH, weight, 0, weight, 0, weight, dx,
                              0, dweight, NULL, &two));
  report("asked");
  return EXIT_SUCCESS;
}
