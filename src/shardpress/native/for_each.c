// Runs a step for every row, in several threads.
#include "steps.h"

#include <pthread.h>
#include <stdatomic.h>

enum { MAX_THREADS = 64, TURNS_PER_THREAD = 16, MAX_ROWS_PER_TURN = 1024 };

typedef struct {
  i64 (*step)(const void* arguments, i64 row);
  i64 count, threads;
  i64* errors;
  _Atomic i64 next;
  i64 arguments[];
} Loop;

// A turn is a run of neighbouring rows, and turns that go at the same time lie far apart. Their files are then in
// different folders, and each thread has its folder's lock to itself.
static void* take_turns(void* shared) {
  Loop* loop = shared;
  const i64 share = loop->count / (loop->threads * TURNS_PER_THREAD) + 1;
  const i64 length = share < MAX_ROWS_PER_TURN ? share : MAX_ROWS_PER_TURN;
  const i64 turns_per_region = loop->count / (loop->threads * length) + 1;
  for (i64 turn; (turn = atomic_fetch_add(&loop->next, 1)) < turns_per_region * loop->threads;) {
    const i64 first = (turn % loop->threads * turns_per_region + turn / loop->threads) * length;
    for (i64 row = first; row < first + length && row < loop->count; row++)
      loop->errors[row] = loop->step(loop->arguments, row);
  }
  return NULL;
}

// If a thread cannot be started, the others do its share.
void for_each(Loop* loop) {
  pthread_t others[MAX_THREADS];
  i64 started = 0;
  while (started + 1 < loop->threads && started < MAX_THREADS && !pthread_create(&others[started], 0, take_turns, loop))
    started++;
  take_turns(loop);
  while (started) pthread_join(others[--started], NULL);
}
