// What the plots show, from the server's Prometheus text.

// Each name's total over the engines.
export function parseMetrics(text, seconds) {
  const totals = { seconds, engines: 0 };
  for (const [, name, value] of text.matchAll(/^vllm:(\w+)\{.*\} (\S+)$/gm)) {
    totals[name] = (totals[name] ?? 0) + Number(value);
    if (name === "num_requests_running") totals.engines += 1;
  }
  return totals;
}

// Null stands for no figure, as where no request started between the two scrapes or the server restarted.
export function readingsBetween(before, now) {
  const gain = (name) => now[name] - before[name];
  const per = (name, whole, scale = 1) => (gain(name) >= 0 && whole > 0 ? (scale * gain(name)) / whole : null);
  return {
    generated: per("generation_tokens_total", gain("seconds")),
    prompt: per("prompt_tokens_total", gain("seconds")),
    firstToken: per("time_to_first_token_seconds_sum", gain("time_to_first_token_seconds_count"), 1000),
    running: now.num_requests_running,
    waiting: now.num_requests_waiting,
    cacheUse: (100 * now.kv_cache_usage_perc) / now.engines,
    hitRate: per("prefix_cache_hits_total", gain("prefix_cache_queries_total"), 100),
  };
}
