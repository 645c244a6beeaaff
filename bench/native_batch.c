/* native_batch MODEL [FLAG...] runs the /v1/completions bodies on its input's lines, all at once, and prints the
 * seconds that they took. A blank line ends a round. bench/python_batch.py builds and drives it. */
#include <quire.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void check(quire_status status, const char* message) {
  if (status == QUIRE_OK) return;
  fprintf(stderr, "%s\n", message != NULL ? message : quire_last_error());
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  quire_model* model;
  quire_queue* queue;
  check(quire_set_log(QUIRE_LOG_WARNING, NULL, NULL), NULL);
  check(quire_load(argv[1], (const char* const*)argv + 2, (size_t)argc - 2, &model), NULL);
  check(quire_queue_create(model, &queue), NULL);

  static char line[1 << 16];
  double start = 0;
  for (uint64_t id = 0; fgets(line, sizeof line, stdin) != NULL;) {
    if (id == 0) start = now();
    if (*line != '\n') {
      check(quire_queue_submit(queue, id++, "/v1/completions", line), NULL);
      continue;
    }
    for (const quire_event* event; id > 0; --id) {
      check(quire_queue_wait(queue, -1, &event), NULL);
      check(event->status, event->text);
    }
    printf("%f\n", now() - start);
    fflush(stdout);
  }
  quire_queue_destroy(queue);
  quire_unload(model);
  return 0;
}
