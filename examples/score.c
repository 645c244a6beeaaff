/* Scores documents against a query, with an embedder or a cross-encoder: score MODEL QUERY DOCUMENT... */
#include <quire.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: %s MODEL QUERY DOCUMENT...\n", argv[0]);
    return 2;
  }
  const char* const* documents = (const char* const*)argv + 3;
  quire_model* model = NULL;
  quire_vectors* scores = NULL;

  quire_status status = quire_load(argv[1], NULL, 0, &model);
  if (status == QUIRE_OK) status = quire_score(model, argv[2], documents, (size_t)argc - 3, &scores);

  if (status == QUIRE_OK) {
    for (size_t i = 0; i < scores->count; ++i) printf("%.4f %s\n", scores->values[i], documents[i]);
  } else {
    fprintf(stderr, "%s\n", quire_last_error());
  }
  quire_free(scores);
  quire_unload(model);
  return status != QUIRE_OK;
}
