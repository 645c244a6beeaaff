/* print_bits MODEL QUESTION prints the fingerprint, and then each token of a seeded reply with its exact logprob. */
#include <quire.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const char* flags[] = {"--device=cpu", "--kv-cache-memory-bytes=64M"};
  quire_model* model;
  quire_model_info info = {.size = sizeof info};
  quire_params params = {.size = sizeof params};
  quire_completion* reply;
  if (argc != 3 || quire_load(argv[1], flags, 2, &model) || quire_get_model_info(model, &info) ||
      quire_get_default_params(model, &params)) {
    return puts(quire_last_error());
  }
  params.seed = 11;
  params.max_tokens = 24;
  params.temperature = 0.9f;
  params.return_logprobs = 1;
  const quire_message question = {sizeof question, "user", argv[2]};
  if (quire_chat(model, &question, 1, &params, &reply)) return puts(quire_last_error());

  puts(info.system_fingerprint);
  for (size_t i = 0; i < reply->token_count; ++i) printf("%d %a\n", reply->tokens[i], reply->logprobs[i]);
  quire_free(reply);
  quire_unload(model);
  return 0;
}
