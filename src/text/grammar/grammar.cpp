#include "text/grammar/grammar.h"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <future>
#include <latch>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "text/grammar/matcher.h"
#include "text/grammar/translate.h"
#include "text/grammar/work_budget.h"

namespace quire {
namespace {

constexpr size_t kCacheBytes = 256 << 20;
constexpr size_t kMaxSpecBytes = 1 << 20;

// In the order of GrammarKind.
constexpr std::array kKindNames = {"JSON schema",     "JSON object", "regex",
                                   "list of choices", "grammar",     "structural tag"};

// On a CPU the model uses every core. A grammar that is slow to compile gives way to it, so it runs on a thread of its
// own: a thread cannot get its priority back.
template <typename Work>
auto run_giving_way(Work work) {
  constexpr std::chrono::milliseconds kTimeAtFullPriority{250};
  constexpr int kNiceness = 10;
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::promise<pid_t> thread_id;
  std::future<pid_t> started = thread_id.get_future();
  std::latch may_exit(1);
  const std::jthread thread([&] {
    thread_id.set_value(gettid());
    task();
    may_exit.wait();
  });
  if (result.wait_for(kTimeAtFullPriority) == std::future_status::timeout) {
    setpriority(PRIO_PROCESS, started.get(), getpriority(PRIO_PROCESS, 0) + kNiceness);
  }
  may_exit.count_down();
  return result.get();
}

struct SpecOrder {
  static auto fields(const GrammarSpec& spec) {
    const auto& [kind, text, choices, disable_any_whitespace, disable_additional_properties, whitespace_pattern] = spec;
    return std::tie(kind, text, choices, disable_any_whitespace, disable_additional_properties, whitespace_pattern);
  }
  bool operator()(const GrammarSpec& a, const GrammarSpec& b) const { return fields(a) < fields(b); }
};

}  // namespace

struct GrammarCompiler::State {
  struct Entry {
    std::shared_future<std::shared_ptr<const Grammar>> grammar;
    size_t bytes = 0;                              // 0 while it compiles.
    std::list<const GrammarSpec*>::iterator used;  // Valid once it has compiled.
  };

  std::shared_ptr<const Tokenizer> tokenizer;
  double max_seconds = 0;
  std::once_flag indexed;
  std::unique_ptr<grammar::MatcherCompiler> matchers;

  std::mutex mutex;
  std::map<GrammarSpec, Entry, SpecOrder> cache;
  std::list<const GrammarSpec*> by_use;  // The least recently used is first.
  size_t bytes = 0;

  grammar::MatcherCompiler::Compiled build(const GrammarSpec& spec) {
    try {
      size_t size = spec.text.size() + spec.whitespace_pattern.size();
      for (const std::string& choice : spec.choices) size += choice.size() + 1;
      if (size > kMaxSpecBytes) fail("it has {} bytes; the limit is {}", size, kMaxSpecBytes);
      std::call_once(indexed, [&] { matchers = std::make_unique<grammar::MatcherCompiler>(*tokenizer); });
      const std::string too_slow =
          fmt::format("compiling takes more than {} s, which is --grammar-compile-timeout", max_seconds);
      const grammar::WorkBudget budget(grammar::WorkBudget::Seconds(max_seconds), too_slow);
      const grammar::Translation translation = grammar::translate(spec);
      grammar::MatcherCompiler::Compiled compiled = matchers->compile(translation);
      compiled.bytes += size + sizeof(Entry);
      return compiled;
    } catch (const Error& error) {
      fail(error.kind(), "the {} cannot be used: {}", kKindNames[static_cast<size_t>(spec.kind)], error.what());
    }
  }

  void remember(const GrammarSpec& spec, size_t size) {
    const std::scoped_lock lock(mutex);
    auto& [key, entry] = *cache.find(spec);
    entry.bytes = size;
    entry.used = by_use.insert(by_use.end(), &key);
    for (bytes += size; bytes > kCacheBytes && by_use.size() > 1; by_use.pop_front()) {
      const auto oldest = cache.find(*by_use.front());
      bytes -= oldest->second.bytes;
      cache.erase(oldest);
    }
  }
};

GrammarCompiler::GrammarCompiler(std::shared_ptr<const Tokenizer> tokenizer, double max_seconds)
    : state_(std::make_unique<State>()) {
  state_->max_seconds = max_seconds;
  state_->tokenizer = std::move(tokenizer);
}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSpec& spec) {
  std::promise<std::shared_ptr<const Grammar>> promise;
  std::unique_lock lock(state_->mutex);
  const auto [slot, is_new] = state_->cache.try_emplace(spec);
  State::Entry& entry = slot->second;
  if (is_new) entry.grammar = promise.get_future();
  if (entry.bytes > 0) state_->by_use.splice(state_->by_use.end(), state_->by_use, entry.used);
  const auto grammar = entry.grammar;
  lock.unlock();

  if (is_new) {
    try {
      auto [compiled, bytes] = run_giving_way([&] { return state_->build(spec); });
      state_->remember(spec, bytes);
      promise.set_value(std::move(compiled));
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      state_->cache.erase(slot);
    }
  }
  return grammar.get();
}

}  // namespace quire
