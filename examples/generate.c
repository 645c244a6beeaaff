/* Continues a text: generate MODEL PROMPT [FLAG...] */
#include <quire.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: %s MODEL PROMPT [FLAG...]\n", argv[0]);
    return 2;
  }
  quire_model* model = NULL;
  quire_params params = {.size = sizeof params};
  quire_completion* reply = NULL;

  quire_status status = quire_load(argv[1], (const char* const*)argv + 3, (size_t)argc - 3, &model);
  if (status == QUIRE_OK) status = quire_get_default_params(model, &params);
  params.max_tokens = 32;
  params.seed = 1;
  if (status == QUIRE_OK) status = quire_generate(model, argv[2], &params, &reply);

  if (status == QUIRE_OK) {
    printf("%s%s\n", argv[2], reply->text);
  } else {
    fprintf(stderr, "%s\n", quire_last_error());
  }
  quire_free(reply);
  quire_unload(model);
  return status != QUIRE_OK;
}
