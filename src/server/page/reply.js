import { streamChat } from "./api.js";

// One reply, as its chunks build it up. It knows nothing of the screen.
export class Reply {
  content = "";
  reasoning = "";
  calls = [];
  tokens = []; // As OpenAI's logprobs: token, bytes, logprob and top_logprobs.
  seed = null;
  fingerprint = null;
  ending = null; // The finish reason, or "stopped" or "failed".
  error = null;
  usage = null;
  firstTokenSeconds = null;
  tokensPerSecond = null;

  constructor(request) {
    this.request = { ...request, logprobs: true };
  }

  // Never throws: `ending` and `error` say how it went.
  async fetch(signal, onChange = () => {}) {
    const start = performance.now();
    try {
      for await (const chunk of streamChat(this.request, signal)) {
        this.#add(chunk, (performance.now() - start) / 1000);
        onChange();
      }
    } catch (error) {
      this.ending = signal.aborted ? "stopped" : "failed";
      if (!signal.aborted) this.error = error;
    }
    return this;
  }

  #add(chunk, seconds) {
    this.seed = chunk.seed;
    this.fingerprint = chunk.system_fingerprint;
    this.usage = chunk.usage ?? this.usage;
    const [choice] = chunk.choices;
    if (!choice) return;
    const { delta } = choice;
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning ?? delta.reasoning_content ?? "";
    for (const { index, id, function: part } of delta.tool_calls ?? []) {
      this.calls[index] ??= { id, type: "function", function: { name: part.name, arguments: "" } };
      this.calls[index].function.arguments += part.arguments ?? "";
    }
    this.tokens.push(...(choice.logprobs?.content ?? []));
    this.ending = choice.finish_reason;
    this.firstTokenSeconds ??= seconds;
    const decoding = seconds - this.firstTokenSeconds;
    if (decoding > 0) this.tokensPerSecond = (this.tokens.length - 1) / decoding;
  }

  // A call that was cut off may have half its arguments, and cannot be answered.
  get awaitsResults() {
    return this.ending === "tool_calls";
  }

  // As a later request's history has it.
  get message() {
    const message = { role: "assistant", content: this.content };
    if (this.reasoning) message.reasoning = this.reasoning;
    if (this.awaitsResults) message.tool_calls = this.calls;
    return message;
  }
}
