/* Streams the answer to a question, until it ends or Ctrl-C: chat MODEL QUESTION [FLAG...] */
#include <quire.h>
#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t interrupted;

static void interrupt(int number) { interrupted = number; }

static int print_piece(void* stream, const quire_completion* piece) {
  fwrite(piece->text, 1, piece->text_length, stream);
  fflush(stream);
  return interrupted;
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s MODEL QUESTION [FLAG...]\n", argv[0]);
    return 2;
  }
  quire_model* model = NULL;
  quire_params params = {.size = sizeof params};
  const quire_message question = {.size = sizeof question, .role = "user", .content = argv[2]};

  quire_status status = quire_load(argv[1], (const char* const*)argv + 3, (size_t)argc - 3, &model);
  if (status == QUIRE_OK) status = quire_get_default_params(model, &params);
  params.on_piece = print_piece;
  params.user_data = stdout;
  signal(SIGINT, interrupt);
  if (status == QUIRE_OK) status = quire_chat(model, &question, 1, &params, NULL);

  putchar('\n');
  if (status != QUIRE_OK) fprintf(stderr, "%s\n", quire_last_error());
  quire_unload(model);
  return status != QUIRE_OK;
}
