/* The C ABI as a C program meets it, on tiny models with random weights. Its argument is the folder that holds them. */
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <quire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                   \
  do {                                                                                                     \
    if (!(condition)) {                                                                                    \
      fprintf(stderr, "line %d: %s is false; last error: %s\n", __LINE__, #condition, quire_last_error()); \
      exit(1);                                                                                             \
    }                                                                                                      \
  } while (0)
#define OK(call) CHECK((call) == QUIRE_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(quire_last_error(), words) != NULL)
#define REFUSES(call, words) FAILS(call, QUIRE_INVALID, words)

enum { kTokens = 24, kThreads = 8 };

static const char* const kEndless = "{\"prompt\": \"abc\", \"ignore_eos\": true}";
static const char* folder;

static quire_model* load(const char* name, const char* runner) {
  char path[4096];
  char tokenizer[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  snprintf(tokenizer, sizeof tokenizer, "%s/generator", folder);
  const char* flags[] = {"--load-format=dummy", "--device=cpu", "--threads=1", "--kv-cache-memory-bytes=32M",
                         "--tokenizer",         tokenizer,      "--runner",    runner};
  quire_model* model = NULL;
  OK(quire_load(path, flags, sizeof flags / sizeof *flags, &model));
  return model;
}

static quire_params seeded(const quire_model* model, int64_t seed) {
  quire_params params = {sizeof params};
  OK(quire_get_default_params(model, &params));
  params.seed = seed;
  params.max_tokens = kTokens;
  params.return_logprobs = 1;
  params.extra_json = "{\"ignore_eos\": true}";
  return params;
}

static quire_completion* generate(quire_model* model, int64_t seed) {
  const quire_params params = seeded(model, seed);
  quire_completion* reply = NULL;
  OK(quire_generate(model, "hello", &params, &reply));
  CHECK(reply->size == sizeof *reply && reply->token_count == kTokens);
  return reply;
}

static int same(const quire_completion* a, const quire_completion* b) {
  return a->token_count == b->token_count && strcmp(a->text, b->text) == 0 &&
         memcmp(a->tokens, b->tokens, a->token_count * sizeof *a->tokens) == 0 &&
         memcmp(a->logprobs, b->logprobs, a->token_count * sizeof *a->logprobs) == 0;
}

static void test_failed_loads(void) {
  quire_model* model = (quire_model*)&model;
  const char* unknown[] = {"--no-such-flag"};
  const char* lacking[] = {"--dtype", "int3"};
  const char* hole[] = {NULL};
  FAILS(quire_load("/no/such/model.gguf", NULL, 0, &model), QUIRE_NOT_FOUND, "/no/such/model.gguf");
  CHECK(model == NULL);
  REFUSES(quire_load(NULL, NULL, 0, &model), "`name` is NULL");
  REFUSES(quire_load("", NULL, 0, &model), "no MODEL");
  REFUSES(quire_load(folder, NULL, 0, NULL), "`model` is NULL");
  REFUSES(quire_load(folder, NULL, 1, &model), "`flags` is NULL");
  REFUSES(quire_load(folder, hole, 1, &model), "`flags[0]` is NULL");
  REFUSES(quire_load(folder, unknown, 1, &model), "--no-such-flag");
  FAILS(quire_load(folder, lacking, 2, &model), QUIRE_UNSUPPORTED, "int3");
}

static void test_null_arguments(quire_model* model) {
  quire_model_info info = {sizeof info};
  quire_params params = seeded(model, 1);
  quire_message message = {sizeof message, "user", NULL};
  quire_completion* reply;
  quire_vectors* vectors;
  quire_tokens* tokens;
  quire_text* text;
  quire_queue* queue;
  const quire_event* event;
  const char* texts[] = {"a", NULL};
  const int32_t ids[] = {4};

  REFUSES(quire_get_model_info(NULL, &info), "`model` is NULL");
  REFUSES(quire_get_model_info(model, NULL), "`info` is NULL");
  REFUSES(quire_get_default_params(NULL, &params), "`model` is NULL");
  REFUSES(quire_get_default_params(model, NULL), "`params` is NULL");
  REFUSES(quire_generate(NULL, "a", NULL, &reply), "`model` is NULL");
  REFUSES(quire_generate(model, NULL, NULL, &reply), "`prompt` is NULL");
  REFUSES(quire_generate(model, "a", NULL, NULL), "`completion` is NULL");
  REFUSES(quire_generate_from_tokens(NULL, ids, 1, NULL, &reply), "`model` is NULL");
  REFUSES(quire_generate_from_tokens(model, NULL, 1, NULL, &reply), "`prompt` is NULL");
  REFUSES(quire_generate_from_tokens(model, NULL, 0, NULL, &reply), "no tokens");
  REFUSES(quire_chat(NULL, &message, 1, NULL, &reply), "`model` is NULL");
  REFUSES(quire_chat(model, NULL, 1, NULL, &reply), "`messages[0]` is NULL");
  REFUSES(quire_chat(model, NULL, 0, NULL, &reply), "must not be empty");
  REFUSES(quire_chat(model, &message, 1, NULL, &reply), "`messages[0].content` is NULL");
  params.stop_count = 1;
  REFUSES(quire_generate(model, "a", &params, &reply), "`params.stop` is NULL");
  REFUSES(quire_embed(NULL, texts, 1, &vectors), "`model` is NULL");
  REFUSES(quire_embed(model, NULL, 1, &vectors), "`texts` is NULL");
  REFUSES(quire_embed(model, texts, 1, NULL), "`vectors` is NULL");
  REFUSES(quire_classify(model, texts, 2, &vectors), "`texts[1]` is NULL");
  REFUSES(quire_score(NULL, "a", texts, 1, &vectors), "`model` is NULL");
  REFUSES(quire_score(model, NULL, texts, 1, &vectors), "`query` is NULL");
  REFUSES(quire_score(model, "a", NULL, 1, &vectors), "`documents` is NULL");
  REFUSES(quire_score(model, "a", texts, 1, NULL), "`scores` is NULL");
  REFUSES(quire_tokenize(NULL, "a", 0, &tokens), "`model` is NULL");
  REFUSES(quire_tokenize(model, NULL, 0, &tokens), "`text` is NULL");
  REFUSES(quire_tokenize(model, "a", 0, NULL), "`tokens` is NULL");
  REFUSES(quire_detokenize(NULL, ids, 1, 0, &text), "`model` is NULL");
  REFUSES(quire_detokenize(model, NULL, 1, 0, &text), "`ids` is NULL");
  REFUSES(quire_detokenize(model, ids, 1, 0, NULL), "`text` is NULL");
  REFUSES(quire_call(NULL, "/version", NULL, &text), "`model` is NULL");
  REFUSES(quire_call(model, NULL, NULL, &text), "`route` is NULL");
  REFUSES(quire_call(model, "/version", NULL, NULL), "`reply` is NULL");
  REFUSES(quire_queue_create(NULL, &queue), "`model` is NULL");
  REFUSES(quire_queue_create(model, NULL), "`queue` is NULL");
  REFUSES(quire_queue_submit(NULL, 0, "/version", NULL), "`queue` is NULL");
  REFUSES(quire_queue_cancel(NULL, 0), "`queue` is NULL");
  REFUSES(quire_queue_wait(NULL, 0, &event), "`queue` is NULL");
  OK(quire_queue_create(model, &queue));
  REFUSES(quire_queue_submit(queue, 0, NULL, NULL), "`route` is NULL");
  REFUSES(quire_queue_wait(queue, 0, NULL), "`event` is NULL");
  quire_queue_destroy(queue);
  quire_queue_destroy(NULL);
  quire_unload(NULL);
  quire_free(NULL);
}

static void test_wrong_arguments(quire_model* model) {
  quire_completion* reply;
  quire_text* text;
  quire_vectors* vectors;
  const char* texts[] = {"a"};
  const int32_t beyond[] = {30};
  quire_params params = seeded(model, 1);
  REFUSES(quire_generate(model, "caf\xe9", &params, &reply), "not UTF-8 from byte 3");
  REFUSES(quire_generate_from_tokens(model, beyond, 1, &params, &reply), "prompt[0]");
  REFUSES(quire_detokenize(model, beyond, 1, 0, &text), "not a token id");
  REFUSES(quire_embed(model, texts, 1, &vectors), "generates text");
  FAILS(quire_call(model, "/nowhere", NULL, &text), QUIRE_NOT_FOUND, "/nowhere");
  REFUSES(quire_call(model, "/v1/completions", "{", &text), "body");
  REFUSES(quire_set_log(0, NULL, NULL), "least_level");
  params.extra_json = "{\"temprature\": 0}";
  REFUSES(quire_generate(model, "a", &params, &reply), "`temprature` is not a known field");
  params.extra_json = "{\"n\": 2}";
  REFUSES(quire_generate(model, "a", &params, &reply), "must not set `n`");
  params.extra_json = NULL;
  params.top_p = NAN;
  REFUSES(quire_generate(model, "a", &params, &reply), "params.top_p");
  params.top_p = 2;
  REFUSES(quire_generate(model, "a", &params, &reply), "`top_p`");
  params.size = 0;
  REFUSES(quire_generate(model, "a", &params, &reply), "`size`");
}

static void test_a_later_headers_struct(quire_model* model) {
  struct {
    quire_params known;
    int64_t added;
  } later;
  memset(&later, 0x55, sizeof later);
  later.known.size = sizeof later;
  OK(quire_get_default_params(model, &later.known));
  CHECK(later.known.size == sizeof later && later.added == 0);
  later.known.max_tokens = 1;
  quire_completion* reply;
  OK(quire_generate(model, "a", &later.known, &reply));
  quire_free(reply);
  later.added = 1;
  FAILS(quire_generate(model, "a", &later.known, &reply), QUIRE_UNSUPPORTED, "lacks");
}

typedef struct {
  char text[256];
  size_t tokens;
  int calls;
  int endings;
  int cancel_at;
} Heard;

static int hear(void* user_data, const quire_completion* piece) {
  Heard* heard = (Heard*)user_data;
  if (heard->cancel_at == 0) strcat(heard->text, piece->text);
  heard->tokens += piece->token_count;
  heard->endings += piece->finish_reason != NULL;
  return ++heard->calls == heard->cancel_at;
}

static void test_streams(quire_model* model) {
  quire_completion* whole = generate(model, 7);
  quire_completion* streamed;
  Heard heard = {"", 0, 0, 0, 0};
  quire_params params = seeded(model, 7);
  params.on_piece = hear;
  params.user_data = &heard;
  OK(quire_generate(model, "hello", &params, &streamed));
  CHECK(same(whole, streamed) && strcmp(heard.text, whole->text) == 0 && heard.tokens == kTokens);
  CHECK(heard.endings == 1 && strcmp(streamed->finish_reason, "length") == 0 && streamed->seed == 7);
  quire_free(streamed);

  heard.calls = 0;
  heard.cancel_at = 1;
  params.max_tokens = -1;
  FAILS(quire_generate(model, "hello", &params, &streamed), QUIRE_CANCELLED, "cancelled");
  CHECK(streamed == NULL && heard.calls == 1);
  quire_completion* afterwards = generate(model, 7);
  CHECK(same(whole, afterwards));
  quire_free(afterwards);
  quire_free(whole);
}

static void test_scoring_gives_the_generated_logprobs(quire_model* model) {
  quire_completion* made = generate(model, 3);
  int32_t ids[5 + kTokens];
  CHECK(made->prompt_token_count == 5 && made->prompt_logprobs == NULL);
  memcpy(ids, made->prompt_tokens, 5 * sizeof *ids);
  memcpy(ids + 5, made->tokens, kTokens * sizeof *ids);
  quire_params params = seeded(model, 3);
  params.max_tokens = 0;
  params.return_prompt_logprobs = 1;
  quire_completion* scored;
  OK(quire_generate_from_tokens(model, ids, 5 + kTokens, &params, &scored));
  CHECK(scored->token_count == 0 && memcmp(scored->prompt_logprobs + 5, made->logprobs, kTokens * sizeof(float)) == 0);
  quire_free(scored);
  quire_free(made);
}

static void test_chat_and_tokens(quire_model* model) {
  const quire_message messages[] = {{sizeof *messages, "system", "be"}, {sizeof *messages, "user", "hi"}};
  const quire_params params = seeded(model, 1);
  quire_completion* reply;
  quire_text* text;
  quire_tokens* tokens;
  OK(quire_chat(model, messages, 2, &params, &reply));
  OK(quire_detokenize(model, reply->prompt_tokens, reply->prompt_token_count, 0, &text));
  CHECK(strcmp(text->text, "<s>system be</s><s>user hi</s><s>") == 0 && text->length == strlen(text->text));
  OK(quire_tokenize(model, text->text, 0, &tokens));
  CHECK(tokens->count == reply->prompt_token_count && reply->tool_calls == NULL);
  CHECK(memcmp(tokens->ids, reply->prompt_tokens, tokens->count * sizeof *tokens->ids) == 0);
  quire_free(tokens);
  quire_free(text);
  quire_free(reply);
}

typedef struct {
  quire_model* model;
  int64_t seed;
  quire_completion* reply;
} Job;

static void* work(void* argument) {
  Job* job = (Job*)argument;
  CHECK(*quire_last_error() == '\0');
  Heard heard = {"", 0, 0, 0, 1};
  quire_params params = seeded(job->model, job->seed);
  params.on_piece = hear;
  params.user_data = &heard;
  FAILS(quire_generate(job->model, "hello there", &params, NULL), QUIRE_CANCELLED, "cancelled");
  job->reply = generate(job->model, job->seed);
  return NULL;
}

static void test_threads(quire_model* model) {
  pthread_t threads[kThreads];
  Job jobs[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    jobs[i].model = model;
    jobs[i].seed = i;
    CHECK(pthread_create(&threads[i], NULL, work, &jobs[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  CHECK(!same(jobs[0].reply, jobs[1].reply));
  for (int i = 0; i < kThreads; ++i) {
    quire_completion* alone = generate(model, i);
    CHECK(same(alone, jobs[i].reply));
    quire_free(alone);
    quire_free(jobs[i].reply);
  }
}

static void test_the_hosts_rounding_changes_nothing(quire_model* model) {
  quire_completion* expected = generate(model, 5);
  fesetround(FE_UPWARD);
  quire_model* other = load("generator", "auto");
  quire_completion* reply = generate(other, 5);
  CHECK(fegetround() == FE_UPWARD);
  fesetround(FE_TONEAREST);
  CHECK(same(expected, reply));
  quire_unload(other);
  quire_free(reply);
  quire_free(expected);
}

/* It unloads the model, with calls open. */
static void test_queue(quire_model* model) {
  quire_queue* queue;
  const quire_event* event;
  OK(quire_queue_create(model, &queue));
  OK(quire_queue_wait(queue, -1, &event));
  CHECK(event == NULL);
  OK(quire_queue_submit(queue, 1, "/offline/generate", kEndless));
  REFUSES(quire_queue_submit(queue, 1, "/version", NULL), "open call");
  REFUSES(quire_queue_submit(queue, 2, "/v1/completions", "{}"), "`prompt`");
  OK(quire_queue_submit(queue, 2, "/v1/completions", "{\"prompt\": \"a\", \"max_tokens\": 3, \"stream\": true}"));
  OK(quire_queue_cancel(queue, 1));
  OK(quire_queue_cancel(queue, 99));
  quire_unload(model);
  do {
    OK(quire_queue_wait(queue, -1, &event));
    CHECK(event != NULL && event->id == 2 && event->status == QUIRE_OK && strncmp(event->text, "data: ", 6) == 0);
  } while (!event->finished);
  CHECK(strstr(event->text, "data: [DONE]") != NULL);
  OK(quire_queue_wait(queue, -1, &event));
  CHECK(event == NULL);
  OK(quire_queue_submit(queue, 1, "/offline/generate", kEndless));
  quire_queue_destroy(queue);
}

static void test_vectors(void) {
  enum { kMany = 1500 }; /* More than one call's worth. */
  static const char* texts[kMany];
  for (int i = 0; i < kMany; ++i) texts[i] = i % 2 == 0 ? "cat" : "dog";
  quire_model* embedder = load("generator", "pooling");
  quire_model_info info = {sizeof info};
  OK(quire_get_model_info(embedder, &info));
  CHECK(strcmp(info.task, "embed") == 0 && info.output_width == 64 && info.eos_token == 2);
  quire_vectors* rows;
  quire_vectors* scores;
  OK(quire_embed(embedder, texts, kMany, &rows));
  CHECK(rows->count == kMany && rows->width == 64);
  CHECK(memcmp(rows->values, rows->values + (kMany - 2) * 64, 2 * 64 * sizeof(float)) == 0);
  double cosine = 0;
  for (int i = 0; i < 64; ++i) cosine += rows->values[i] * rows->values[64 + i];
  OK(quire_score(embedder, "cat", texts, 2, &scores));
  CHECK(scores->width == 1 && fabs(scores->values[0] - 1) < 1e-5 && fabs(scores->values[1] - cosine) < 1e-5);
  quire_free(scores);
  quire_free(rows);
  OK(quire_embed(embedder, NULL, 0, &rows));
  CHECK(rows->count == 0);
  quire_free(rows);
  REFUSES(quire_classify(embedder, texts, 1, &rows), "classify");
  quire_unload(embedder);

  quire_model* classifier = load("classifier", "auto");
  OK(quire_classify(classifier, texts, 2, &rows));
  CHECK(rows->width == 3 && fabs(rows->values[3] + rows->values[4] + rows->values[5] - 1) < 1e-5);
  quire_free(rows);
  quire_unload(classifier);
}

static void test_a_constrained_chat(void) {
  const char* body =
      "{\"messages\": [{\"role\": \"user\", \"content\": \"more than a page of tokens\"}],"
      " \"structured_outputs\": {\"choice\": [\"abc\"]}}";
  quire_model* model = load("generator", "auto");
  quire_text* reply;
  OK(quire_call(model, "/v1/chat/completions", body, &reply));
  CHECK(strstr(reply->text, "\"abc\"") != NULL);
  quire_free(reply);
  quire_unload(model);
}

static void count_line(void* user_data, int32_t level, const char* line) {
  *(int*)user_data += level == QUIRE_LOG_INFO && *line != '\0';
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  folder = argv[1];
  /* Runs after any exit handler that the calls below add, as a thread that is busy at the exit would. */
  CHECK(atexit(test_a_constrained_chat) == 0);
  int lines = 0;
  OK(quire_set_log(QUIRE_LOG_INFO, count_line, &lines));
  quire_model* model = load("generator", "auto");
  OK(quire_set_log(QUIRE_LOG_ERROR, NULL, NULL));
  CHECK(lines > 0);

  test_failed_loads();
  test_null_arguments(model);
  test_wrong_arguments(model);
  test_a_later_headers_struct(model);
  test_streams(model);
  test_scoring_gives_the_generated_logprobs(model);
  test_chat_and_tokens(model);
  test_threads(model);
  test_the_hosts_rounding_changes_nothing(model);
  test_queue(model);
  test_a_constrained_chat();
  test_vectors();
  printf("quire %s passed\n", quire_version());
  return 0;
}
