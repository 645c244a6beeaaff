# What GET /openapi.json serves. tests/server/test_openapi.py holds it to the routes and to their replies.
openapi: 3.1.0
info:
  title: Quire
  version: Set by the server
  description: >-
    OpenAI's, Anthropic's, Cohere's, Ollama's and llama-server's APIs. A model generates text, transcribes speech, or gives vectors
    and scores, and the routes of the other kinds answer 400. Null is the same as leaving a field out. A field that is not known has no
    effect, and is named in the reply's X-Quire-Ignored-Fields header. The manual's http-api.md explains every field.
security: [{bearer: []}, {apiKey: []}]

# Parts that are repeated below. This key is left out of what is served.
x-shared:
  - &text {type: string}
  - &flag {type: boolean}
  - &integer {type: integer}
  - &count {type: integer, minimum: 0}
  - &positive {type: integer, minimum: 1}
  - &number {type: number}
  - &object {type: object}
  - &maybeText {type: [string, "null"]}
  - &texts {type: array, items: *text}
  - &numbers {type: array, items: *number}
  - &objects {type: array, items: *object}
  - &tokens {type: array, items: *count}
  - &phrases {anyOf: [*text, *texts]}
  - &schemaOrText {type: [object, string]}
  - &textOrObjects {anyOf: [*text, *objects]}
  - &inputs {anyOf: [*text, *texts, *tokens, {type: array, items: *tokens}]}
  - &passages
    anyOf: [*text, {type: array, minItems: 1, items: {anyOf: [*text, {type: object, required: [text], properties: {text: *text}}]}}]
  - &limit {type: integer, minimum: -1, description: The most tokens of a reply. -1 is to the end of the context}
  - &effort {enum: [none, minimal, low, medium, high, xhigh, max]}
  - &id {name: id, in: path, required: true, schema: *text}
  - &error {$ref: "#/components/responses/Error"}
  - &model {name: model, in: query, schema: *text, description: Which of several models}
  - &ollamaError {$ref: "#/components/responses/OllamaError"}
  - &events
    schema: {type: object, description: "With `stream`, each server-sent event", properties: {event: *text, data: *text}}
  - &alive {"200": {description: Requests are taken}, default: *error}
  - &success
    "200":
      description: It is done
      content: {application/json: {schema: {type: object, required: [success], properties: {success: *flag}}}}
    default: *error
  - &rendered
    "200": {description: What it would run on, content: {application/json: {schema: {$ref: "#/components/schemas/Rendering"}}}}
    default: *error

paths:
  /v1/chat/completions:
    post:
      summary: Answers a conversation
      requestBody: &chat {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}}
      responses:
        "200":
          description: The reply
          content: {application/json: {schema: {$ref: "#/components/schemas/ChatCompletion"}}, text/event-stream: *events}
        default: *error
  /v1/completions:
    post:
      summary: Continues a text, fills in its middle, or scores it
      requestBody: &completion {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/CompletionRequest"}}}}
      responses:
        "200":
          description: The reply
          content: {application/json: {schema: {$ref: "#/components/schemas/Completion"}}, text/event-stream: *events}
        default: *error
  /v1/responses:
    post:
      summary: Answers a conversation, as OpenAI's Responses API
      requestBody: &response {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ResponseRequest"}}}}
      responses: &responded
        "200":
          description: The response
          content: {application/json: {schema: {$ref: "#/components/schemas/Response"}}, text/event-stream: *events}
        default: *error
  /v1/responses/{id}:
    get: {summary: Gives a stored response, parameters: [*id], responses: *responded}
    delete:
      summary: Deletes a stored response
      parameters: [*id]
      responses:
        "200":
          description: It is deleted
          content: {application/json: {schema: {type: object, required: [id, deleted], properties: {id: *text, deleted: *flag}}}}
        default: *error
  /v1/responses/{id}/input_items:
    get:
      summary: Lists a stored response's input
      parameters:
        - *id
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
        - {name: order, in: query, schema: {enum: [asc, desc], default: desc}}
        - {name: after, in: query, schema: *text}
      responses:
        "200":
          description: A page of items
          content: {application/json: {schema: {type: object, required: [data, has_more], properties: {data: *objects, has_more: *flag}}}}
        default: *error
  /v1/messages:
    post:
      summary: Answers a conversation, as Anthropic's API
      requestBody: &message {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MessageRequest"}}}}
      responses:
        "200":
          description: The reply
          content: {application/json: {schema: {$ref: "#/components/schemas/Message"}}, text/event-stream: *events}
        default: *error
  /v1/messages/count_tokens:
    post:
      summary: Counts a conversation's tokens
      requestBody: *message
      responses:
        "200":
          description: The count
          content: {application/json: {schema: {type: object, required: [input_tokens], properties: {input_tokens: *count}}}}
        default: *error
  /v1/chat/completions/render:
    post: {summary: Checks a chat completion and runs nothing, requestBody: *chat, responses: *rendered}
  /v1/responses/render:
    post: {summary: Checks a response and runs nothing, requestBody: *response, responses: *rendered}
  /v1/messages/render:
    post: {summary: Checks a message and runs nothing, requestBody: *message, responses: *rendered}
  /v1/completions/render:
    post:
      summary: Checks a completion and runs nothing
      requestBody: *completion
      responses:
        "200":
          description: What each prompt would run on
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Rendering"}}}}
        default: *error

  /v1/audio/transcriptions:
    post:
      summary: Turns speech into text
      requestBody: &recording
        required: true
        content: {multipart/form-data: {schema: {$ref: "#/components/schemas/TranscriptionRequest"}}}
      responses: &transcript
        "200":
          description: The text, in the format that was asked for
          content:
            application/json:
              schema: {type: object, required: [text], properties: {text: *text, language: *text, duration: *number, segments: *objects}}
            text/plain: {schema: *text}
            text/vtt: {schema: *text}
            text/event-stream: *events
        default: *error
  /v1/audio/translations:
    post: {summary: Turns speech into English text, requestBody: *recording, responses: *transcript}

  /v1/embeddings:
    post:
      summary: Gives a vector for each text
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EmbeddingRequest"}}}}
      responses:
        "200": {description: The vectors, content: {application/json: {schema: {$ref: "#/components/schemas/Embeddings"}}}}
        default: *error
  /v2/embed:
    post:
      summary: Gives a vector for each text, as Cohere's API
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/CohereEmbedRequest"}}}}
      responses:
        "200": {description: The vectors, content: {application/json: {schema: {$ref: "#/components/schemas/CohereEmbeddings"}}}}
        default: *error
  /pooling:
    post:
      summary: Gives the model's numbers for each text, or for each of its tokens
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/PoolingRequest"}}}}
      responses:
        "200": {description: The numbers, content: {application/json: {schema: {$ref: "#/components/schemas/PooledRows"}}}}
        default: *error
  /classify:
    post:
      summary: Gives a label for each text
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ClassifyRequest"}}}}
      responses:
        "200": {description: The labels, content: {application/json: {schema: {$ref: "#/components/schemas/Classes"}}}}
        default: *error
  /score: &score
    post:
      summary: Scores pairs of texts
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ScoreRequest"}}}}
      responses:
        "200": {description: The scores, content: {application/json: {schema: {$ref: "#/components/schemas/Scores"}}}}
        default: *error
  /v1/score: *score
  /rerank: &rerank
    post:
      summary: Orders documents by how well they match a query
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}}
      responses:
        "200": {description: The best first, content: {application/json: {schema: {$ref: "#/components/schemas/Ranking"}}}}
        default: *error
  /v1/rerank: *rerank
  /v2/rerank: *rerank

  /tokenize:
    post:
      summary: Turns a text or a conversation into tokens
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TokenizeRequest"}}}}
      responses:
        "200": {description: The tokens, content: {application/json: {schema: {$ref: "#/components/schemas/Tokens"}}}}
        default: *error
  /detokenize:
    post:
      summary: Turns tokens into text
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [tokens], properties: {tokens: *tokens}}}}
      responses:
        "200":
          description: The text
          content: {application/json: {schema: {type: object, required: [prompt], properties: {prompt: *text}}}}
        default: *error
  /tokenizer_info:
    get:
      summary: Describes the tokenizer
      parameters: [*model]
      responses:
        "200":
          description: Its sizes, its named tokens and the chat template
          content:
            application/json:
              schema: {type: object, properties: {vocab_size: *count, model_max_length: *count, chat_template: *maybeText}}
        default: *error

  /v1/models:
    get:
      summary: Lists the models' names and their adapters
      responses:
        "200":
          description: The list
          content:
            application/json:
              schema: {type: object, required: [data], properties: {data: {type: array, items: {$ref: "#/components/schemas/Model"}}}}
        default: *error
  /v1/models/{id}:
    get:
      summary: Describes one model or adapter
      parameters: [*id]
      responses:
        "200": {description: The model, content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}}
        default: *error
  /v1/load_lora_adapter:
    post:
      summary: Loads an adapter, on a server with --allow-runtime-lora-updating
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [lora_name, lora_path], properties: {lora_name: *text, lora_path: *text, load_inplace: *flag}}
      responses: *success
  /v1/unload_lora_adapter:
    post:
      summary: Unloads an adapter
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [lora_name], properties: {lora_name: *text}}}}
      responses: *success
  /reset_prefix_cache:
    post: {summary: Forgets the work that is kept from earlier prompts, parameters: [*model], responses: *success}

  /completion:
    post:
      summary: Continues a text, as llama-server
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/LlamaServerRequest"}}}}
      responses: &continued
        "200":
          description: The reply, or a list of them
          content:
            application/json: {schema: {anyOf: [{type: object, required: [content, stop], properties: {content: *text, stop: *flag}}, *objects]}}
            text/event-stream: *events
        default: *error
  /infill:
    post:
      summary: Fills in the middle of a text, as llama-server
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [input_prefix, input_suffix]
              properties: {input_prefix: *text, input_suffix: *text, input_extra: *objects, prompt: *text, n_predict: *limit}
      responses: *continued
  /props:
    get:
      summary: Describes the model, as llama-server
      parameters: [*model]
      responses:
        "200":
          description: Its context, defaults and template
          content: {application/json: {schema: {type: object, required: [default_generation_settings, total_slots]}}}
        default: *error

  /api/chat:
    post:
      summary: Answers a conversation, as Ollama
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OllamaChatRequest"}}}}
      responses: &ollamaReply
        "200":
          description: The reply, or unless `stream` is false a line for each piece of it
          content:
            application/json:
              schema: {type: object, required: [model, done], properties: {model: *text, done: *flag, message: *object, response: *text}}
            application/x-ndjson: {schema: {}}
        default: *ollamaError
  /api/generate:
    post:
      summary: Answers one message or continues a text, as Ollama
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OllamaGenerateRequest"}}}}
      responses: *ollamaReply
  /api/embed:
    post:
      summary: Gives a vector for each text, as Ollama
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/OllamaEmbedRequest"}}}}
      responses:
        "200":
          description: The vectors
          content: {application/json: {schema: {type: object, required: [embeddings], properties: {embeddings: {type: array, items: *numbers}}}}}
        default: *ollamaError
  /api/show:
    post:
      summary: Loads a model and describes it, as Ollama
      requestBody: {required: true, content: {application/json: {schema: {type: object, properties: {model: *text}}}}}
      responses:
        "200":
          description: What it can do
          content: {application/json: {schema: {type: object, required: [capabilities, model_info], properties: {capabilities: *texts, model_info: *object}}}}
        default: *ollamaError
  /api/tags:
    get:
      summary: Lists the models, as Ollama
      responses: &ollamaList
        "200": {description: The list, content: {application/json: {schema: {type: object, required: [models], properties: {models: *objects}}}}}
        default: *ollamaError
  /api/ps:
    get: {summary: "Lists the loaded models, as Ollama", responses: *ollamaList}
  /api/version:
    get:
      summary: Gives Quire's version
      responses:
        "200": &version
          description: The version
          content: {application/json: {schema: {type: object, required: [version], properties: {version: *text}}}}
        default: *ollamaError

  /version:
    get:
      summary: Gives Quire's version
      responses:
        "200": *version
        default: *error
  /server_info:
    get:
      summary: Gives the settings that the model is served with
      parameters: [*model, {name: config_format, in: query, schema: {enum: [text, json], default: text}}]
      responses:
        "200":
          description: The settings
          content:
            application/json:
              schema: {type: object, required: [vllm_config], properties: {vllm_config: *schemaOrText, vllm_env: *object, system_env: *object}}
        default: *error
  /openapi.json:
    get:
      summary: Gives this description
      responses: {"200": {description: The description, content: {application/json: {schema: *object}}}, default: *error}
  /health:
    get: {summary: Says whether requests are taken, security: [], responses: *alive}
  /ping:
    get: {summary: Says whether requests are taken, security: [], responses: *alive}
  /health_generate:
    get:
      summary: Says whether the model runs
      security: []
      parameters: [{name: timeout_s, in: query, schema: {type: number, minimum: 0.001, maximum: 600, default: 20}}]
      responses: *alive
  /load:
    get:
      summary: Counts the POST requests that are being answered
      security: []
      responses:
        "200":
          description: The count
          content: {application/json: {schema: {type: object, required: [server_load], properties: {server_load: *count}}}}
        default: *error
  /metrics:
    get:
      summary: Gives Prometheus's metrics
      security: []
      responses: {"200": {description: The metrics, content: {text/plain: {schema: *text}}}, default: *error}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: x-api-key}
  responses:
    Error:
      description: The request was refused, or failed
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [message, type]
                properties: {message: *text, type: *text, param: *maybeText, code: *maybeText}
    OllamaError:
      description: The request was refused, or failed
      content: {application/json: {schema: {type: object, required: [error], properties: {error: *text}}}}
  schemas:
    LlamaServerRequest:
      type: object
      required: [prompt]
      properties: {model: *text, prompt: *inputs, n_predict: *limit, n_probs: *count, n_cmpl: *positive, stream: *flag, stop: *phrases, return_tokens: *flag}
      examples: [{prompt: Once upon a, n_predict: 4}]
    OllamaFields:
      type: object
      properties: {model: *text, stream: *flag, options: *object, format: *schemaOrText, think: {type: [boolean, string]}, logprobs: *flag, top_logprobs: *count}
    OllamaChatRequest:
      allOf: [{$ref: "#/components/schemas/OllamaFields"}]
      properties: {messages: *objects, tools: *objects}
      examples: [{messages: [{role: user, content: Hello!}], stream: false}]
    OllamaGenerateRequest:
      allOf: [{$ref: "#/components/schemas/OllamaFields"}]
      properties: {prompt: *text, suffix: *text, system: *text, images: *texts, raw: *flag}
      examples: [{prompt: Hello!, stream: false}]
    OllamaEmbedRequest:
      type: object
      required: [input]
      properties: {model: *text, input: *phrases, truncate: *flag, dimensions: *positive}
      examples: [{input: Hello!}]
    RequestFields:
      type: object
      properties:
        model: {type: string, description: One of the names in /v1/models}
        request_id: *text
        priority: {type: integer, description: Lower numbers are served first}
        cache_salt: *text
        add_special_tokens: *flag
        truncate_prompt_tokens: {type: integer, minimum: -1, description: "Cut the input to this many tokens, or with -1 to what fits"}
        truncation_side: {enum: [left, right]}
    GenerationFields:
      allOf: [{$ref: "#/components/schemas/RequestFields"}]
      properties:
        max_tokens: *limit
        max_output_tokens: *limit
        max_completion_tokens: *limit
        min_tokens: *count
        stop: *phrases
        stop_sequences: *phrases
        stop_token_ids: *tokens
        include_stop_str_in_output: *flag
        ignore_eos: *flag
        temperature: {type: number, minimum: 0}
        top_k: {type: integer, minimum: -1}
        top_p: {type: number, exclusiveMinimum: 0, maximum: 1}
        min_p: {type: number, minimum: 0, maximum: 1}
        repetition_penalty: {type: number, exclusiveMinimum: 0}
        presence_penalty: {type: number, minimum: -2, maximum: 2}
        frequency_penalty: {type: number, minimum: -2, maximum: 2}
        logit_bias:
          type: object
          propertyNames: {pattern: "^[0-9]+$"}
          additionalProperties: {type: number, minimum: -100, maximum: 100}
        allowed_token_ids: {type: array, minItems: 1, items: *count}
        bad_words: *phrases
        seed: *integer
        response_format:
          type: object
          required: [type]
          properties:
            type: {enum: [text, json_object, json_schema, structural_tag]}
            json_schema: {type: object, properties: {name: *text, schema: *object, strict: *flag}}
        structured_outputs:
          type: object
          additionalProperties: false
          properties:
            json: *schemaOrText
            json_object: *flag
            regex: *text
            choice: *texts
            grammar: *text
            structural_tag: *schemaOrText
            disable_any_whitespace: *flag
            disable_additional_properties: *flag
            whitespace_pattern: *text
        stream: *flag
        stream_interval: *positive
        skip_special_tokens: *flag
        vllm_xargs: {type: object, description: It needs a plugin with a logits rule}
    ChoiceFields:
      type: object
      properties:
        n: {type: integer, minimum: 1, maximum: 4096}
        stream_options: {type: object, properties: {include_usage: *flag, continuous_usage_stats: *flag}}
        prompt_logprobs: *count
        echo: *flag
        return_token_ids: *flag
        return_prompt_text: *flag
        return_tokens_as_token_ids: *flag
        use_beam_search: *flag
        length_penalty: {type: number, minimum: -10, maximum: 10}
    ConversationFields:
      allOf: [{$ref: "#/components/schemas/GenerationFields"}]
      properties:
        include_reasoning: *flag
        thinking_token_budget: *count
        documents: *objects
        chat_template_kwargs: *object
        chat_template: {type: string, description: It needs --trust-request-chat-template}

    ChatMessages:
      type: array
      minItems: 1
      items:
        type: object
        required: [role]
        properties:
          role: {enum: [system, developer, user, assistant, tool]}
          content:
            anyOf:
              - *maybeText
              - type: array
                items: {type: object, required: [type], properties: {type: {type: string, examples: [text, image_url, video_url]}, text: *text}}
          name: *text
          reasoning: *text
          tool_call_id: *text
          tool_calls: {type: array, items: {$ref: "#/components/schemas/ToolCall"}}
    ToolCall:
      type: object
      required: [function]
      properties:
        id: *text
        type: {const: function}
        function: {type: object, required: [name], properties: {name: *text, arguments: *text}}
    ChatTools:
      type: array
      items:
        type: object
        required: [type, function]
        properties:
          type: {const: function}
          function: {type: object, required: [name], properties: {name: *text, description: *text, parameters: *object, strict: *flag}}
    ChatRequest:
      allOf: [{$ref: "#/components/schemas/ConversationFields"}, {$ref: "#/components/schemas/ChoiceFields"}]
      required: [messages]
      properties:
        messages: {$ref: "#/components/schemas/ChatMessages"}
        tools: {$ref: "#/components/schemas/ChatTools"}
        tool_choice: &toolChoice {anyOf: [{enum: [auto, none, required]}, {type: object, required: [type], properties: {type: *text}}]}
        parallel_tool_calls: *flag
        reasoning_effort: *effort
        logprobs: *flag
        top_logprobs: *count
        continue_final_message: *flag
        add_generation_prompt: *flag
      examples: [{messages: [{role: user, content: Hello!}], max_tokens: 20}]
    CompletionRequest:
      allOf: [{$ref: "#/components/schemas/GenerationFields"}, {$ref: "#/components/schemas/ChoiceFields"}]
      required: [prompt]
      properties:
        prompt: *inputs
        suffix: {type: string, description: "What follows the reply, for a model with fill-in-the-middle tokens"}
        logprobs: *count
      examples: [{prompt: Once upon a time, max_tokens: 20}]
    ResponseRequest:
      allOf: [{$ref: "#/components/schemas/ConversationFields"}]
      required: [input]
      properties:
        input:
          anyOf:
            - *text
            - type: array
              items:
                type: object
                properties:
                  type: {type: string, examples: [message, reasoning, function_call, function_call_output]}
                  role: {enum: [system, developer, user, assistant]}
                  content: *textOrObjects
                  call_id: *text
                  name: *text
                  arguments: *schemaOrText
                  output: *textOrObjects
        instructions: *text
        tools:
          type: array
          items:
            type: object
            required: [type]
            properties: {type: {type: string, examples: [function]}, name: *text, description: *text, parameters: *object, strict: *flag}
        tool_choice: *toolChoice
        parallel_tool_calls: *flag
        text: {type: object, properties: {format: *object}}
        reasoning: {type: object, properties: {effort: *effort}}
        metadata: *object
        truncation: {enum: [disabled, auto]}
        store: *flag
        previous_response_id: *text
        include: *texts
        top_logprobs: *count
      examples: [{input: Hello!, max_output_tokens: 20}]
    MessageRequest:
      allOf: [{$ref: "#/components/schemas/ConversationFields"}]
      required: [messages]
      properties:
        messages:
          type: array
          minItems: 1
          items:
            type: object
            required: [role, content]
            properties:
              role: {enum: [user, assistant, system]}
              content:
                anyOf:
                  - *text
                  - type: array
                    items:
                      type: object
                      required: [type]
                      properties: {type: {type: string, examples: [text, thinking, tool_use, tool_result]}, text: *text}
        system: *textOrObjects
        tools: {type: array, items: {type: object, properties: {name: *text, description: *text, input_schema: *object, strict: *flag}}}
        tool_choice:
          type: object
          required: [type]
          properties: {type: {enum: [auto, none, any, tool]}, name: *text, disable_parallel_tool_use: *flag}
        thinking:
          type: object
          required: [type]
          properties: {type: {type: string, examples: [enabled, adaptive, disabled]}, budget_tokens: *count}
        output_config: {type: object, properties: {format: *object, effort: *effort}}
      examples: [{messages: [{role: user, content: Hello!}], max_tokens: 20}]
    TranscriptionRequest:
      type: object
      required: [file]
      properties:
        file: {type: string, format: binary}
        model: *text
        language: *text
        prompt: *text
        response_format: {enum: [json, text, verbose_json, srt, vtt]}
        temperature: {type: number, minimum: 0}
        seed: *integer
        max_completion_tokens: *positive
        stream: *flag
    TokenizeRequest:
      type: object
      anyOf: [{required: [prompt]}, {required: [messages]}]
      properties:
        model: *text
        prompt: *text
        messages: {$ref: "#/components/schemas/ChatMessages"}
        tools: {$ref: "#/components/schemas/ChatTools"}
        add_special_tokens: *flag
        return_token_strs: *flag
        return_prompt_text: *flag
      examples: [{prompt: Hello!}]

    PoolingFields:
      allOf: [{$ref: "#/components/schemas/RequestFields"}]
      properties:
        prompt_name: {type: string, description: One of the model's named prefixes}
        instruction: *text
        chat_template_kwargs: *object
        use_activation: *flag
        return_token_ids: *flag
    ClassifyRequest:
      allOf: [{$ref: "#/components/schemas/PoolingFields"}]
      required: [input]
      properties: {input: *inputs}
      examples: [{input: [A cat, A car]}]
    EmbeddingRequest:
      allOf: [{$ref: "#/components/schemas/ClassifyRequest"}]
      properties: {encoding_format: {enum: [float, base64]}, dimensions: *positive}
      examples: [{input: [A cat, A car]}]
    PoolingRequest:
      allOf: [{$ref: "#/components/schemas/EmbeddingRequest"}]
      properties: {task: {enum: [embed, token_embed, classify, token_classify]}}
      examples: [{input: [A cat, A car]}]
    CohereEmbedRequest:
      allOf: [{$ref: "#/components/schemas/PoolingFields"}]
      oneOf: [{required: [texts]}, {required: [inputs]}]
      properties:
        texts: *texts
        inputs:
          type: array
          items:
            type: object
            required: [content]
            properties:
              content: {type: array, items: {type: object, required: [type, text], properties: {type: {const: text}, text: *text}}}
        input_type: {type: string, examples: [search_query, search_document, classification, clustering]}
        embedding_types: {type: array, items: {enum: [float, base64, binary, ubinary]}}
        output_dimension: *positive
        truncate: {enum: [NONE, START, END], default: END}
        max_tokens: *positive
      examples: [{texts: [A cat, A car], embedding_types: [float, base64, binary]}]
    ScoringFields:
      allOf: [{$ref: "#/components/schemas/PoolingFields"}]
      properties: {max_tokens_per_query: *count, max_tokens_per_doc: *count}
    ScoreRequest:
      allOf: [{$ref: "#/components/schemas/ScoringFields"}]
      anyOf: [{required: [text_1, text_2]}, {required: [queries, documents]}]
      properties: {text_1: *passages, text_2: *passages, queries: *passages, documents: *passages}
      examples: [{text_1: A pet, text_2: [A car, A cat]}]
    RerankRequest:
      allOf: [{$ref: "#/components/schemas/ScoringFields"}]
      required: [query, documents]
      properties: {query: *text, documents: *passages, top_n: *count, return_documents: *flag}
      examples: [{query: A pet, documents: [A car, A cat]}]

    Reply:
      type: object
      required: [id, model, system_fingerprint, usage]
      properties:
        id: *text
        model: *text
        system_fingerprint: *text
        seed: *integer
        usage:
          type: object
          properties: {prompt_tokens: *count, completion_tokens: *count, input_tokens: *count, output_tokens: *count, total_tokens: *count}
    Choice:
      type: object
      required: [index, finish_reason]
      properties:
        index: *count
        finish_reason: {enum: [stop, length, tool_calls]}
        stop_reason: {type: [string, integer, "null"]}
        logprobs: {type: [object, "null"]}
    ChatCompletion:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [choices]
      properties:
        choices:
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Choice"}]
            required: [message]
            properties:
              message:
                type: object
                required: [role, content]
                properties:
                  role: *text
                  content: *maybeText
                  reasoning: *maybeText
                  tool_calls: {type: array, items: {$ref: "#/components/schemas/ToolCall"}}
    Completion:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [choices]
      properties:
        choices: {type: array, items: {allOf: [{$ref: "#/components/schemas/Choice"}], required: [text], properties: {text: *text}}}
    Response:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [status, output]
      properties: {status: {enum: [completed, incomplete]}, output: &typed {type: array, items: {type: object, required: [type], properties: {type: *text}}}}
    Message:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [content, stop_reason]
      properties: {content: *typed, stop_reason: {enum: [end_turn, max_tokens, stop_sequence, tool_use]}}
    Rendering:
      type: object
      required: [token_ids, sampling_params]
      properties: {request_id: *text, model: *text, token_ids: *tokens, sampling_params: *object}
    Embeddings:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [data]
      properties:
        data: {type: array, items: {type: object, required: [index, embedding], properties: {index: *count, embedding: {anyOf: [*numbers, *text]}}}}
    CohereEmbeddings:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [embeddings]
      properties:
        embeddings:
          type: object
          properties:
            float: &rows {type: array, items: *numbers}
            base64: *texts
            binary: &bytes {type: array, items: {type: array, items: *integer}}
            ubinary: *bytes
        texts: {type: [array, "null"], items: *text}
        meta: *object
    PooledRows:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [data]
      properties:
        data: {type: array, items: {type: object, required: [index, data], properties: {index: *count, data: {anyOf: [*numbers, *rows, *text]}}}}
    Classes:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [data]
      properties:
        data:
          type: array
          items: {type: object, required: [index, label, probs], properties: {index: *count, label: *maybeText, probs: *numbers, num_classes: *count}}
    Scores:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [data]
      properties:
        data: {type: array, items: {type: object, required: [index, score], properties: {index: *count, score: *number}}}
    Ranking:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [results]
      properties:
        results:
          type: array
          items:
            type: object
            required: [index, relevance_score]
            properties: {index: *count, relevance_score: *number, document: {type: object, properties: {text: *text}}}
    Tokens:
      type: object
      required: [tokens, count, max_model_len]
      properties: {tokens: *tokens, count: *count, max_model_len: *count, token_strs: {type: [array, "null"], items: *text}, prompt_text: *text}
    Model:
      type: object
      required: [id, object]
      properties: {id: *text, object: {const: model}, created: *integer, owned_by: *text, root: *text, parent: *maybeText, loaded: *flag, pools: *flag, max_model_len: *count, sees: {type: boolean}, hears: {type: boolean}, transcribes: {type: boolean}}
