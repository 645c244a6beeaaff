import { counted } from "./dom.js";
import { Reply } from "./reply.js";

// JSON carries each logprob exactly, so equal text means equal bits.
const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

// Sends a reply's request again with its seed. Gives a `verdict` (identical, different or unknown) and its `text`.
export async function replay(original, signal, onProgress) {
  const { tokens } = original;
  // The limit keeps the replay of a stopped reply from running on.
  const again = new Reply({ ...original.request, seed: original.seed, max_completion_tokens: tokens.length });
  await again.fetch(signal, () => onProgress(again.tokens.length));
  if (again.error) return { verdict: "unknown", text: `The replay failed: ${again.error.message}` };
  if (again.ending === "stopped") return { verdict: "unknown", text: "The replay was stopped." };

  const at = tokens.findIndex((token, index) => !same(token, again.tokens[index]));
  if (at < 0) {
    const text = `Identical: ${counted(tokens.length, "token")} and every logprob, bit for bit.`;
    return { verdict: "identical", text };
  }
  const cause =
    again.fingerprint === original.fingerprint ? "" : ` The server's fingerprint is now ${again.fingerprint}.`;
  return { verdict: "different", text: `Different from token ${at + 1} of ${tokens.length}.${cause}` };
}
