#include "runtime/ranks/steps.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire {
namespace {

using Work = Watchdog::Work;

Work work_on(const DeviceInfo& device) { return device.is_accelerator ? Work::accelerator : Work::cpu; }

// The rows of Batch::feeds[0], which is the one that a model reads.
struct PackedFeed {
  struct Shape {
    DType type;
    int width;
  };
  std::vector<Shape> shape;  // One entry, if there are any rows.
  std::vector<size_t> tokens;
  std::vector<std::byte> bytes;
};

PackedFeed packed(const FedRows& feed) {
  PackedFeed own;
  if (!feed.rows.empty()) own.shape.push_back({feed.type, feed.width});
  for (size_t token = 0; token < feed.rows.size(); ++token) {
    const auto* row = static_cast<const std::byte*>(feed.rows[token]);
    if (row == nullptr) continue;
    own.tokens.push_back(token);
    own.bytes.insert(own.bytes.end(), row, row + feed.row_bytes());
  }
  return own;
}

FedRows rows_in(const PackedFeed& own, size_t tokens) {
  if (own.shape.empty()) return {};
  FedRows feed{own.shape.front().type, own.shape.front().width, std::vector<const void*>(tokens)};
  for (size_t row = 0; row < own.tokens.size(); ++row) feed.rows[own.tokens[row]] = &own.bytes[row * feed.row_bytes()];
  return feed;
}

// Batch::adapter_loads.
struct PackedLoads {
  struct Load {
    int64_t slot;
    size_t bytes;
  };
  std::vector<Load> loads;
  std::vector<std::byte> images;
};

PackedLoads packed(const std::vector<AdapterLoad>& loads) {
  PackedLoads own;
  for (const auto& [slot, image] : loads) {
    own.loads.push_back({slot, image->size()});
    own.images.insert(own.images.end(), image->begin(), image->end());
  }
  return own;
}

std::vector<AdapterLoad> loads_in(const PackedLoads& own) {
  std::vector<AdapterLoad> loads;
  for (const std::byte* next = own.images.data(); const auto& [slot, bytes] : own.loads) {
    loads.push_back({static_cast<int32_t>(slot), std::make_shared<const std::vector<std::byte>>(next, next + bytes)});
    next += bytes;
  }
  return loads;
}

// Drafters' entry points are refused at load, so these are all that a batch has.
void for_each_list(Batch& batch, PackedFeed& feed, PackedLoads& adapters, const auto& visit) {
  visit(adapters.loads);
  visit(adapters.images);
  visit(batch.tokens);
  visit(batch.sequences);
  visit(batch.pages);
  visit(batch.outputs);
  visit(batch.positions);
  visit(feed.shape);
  visit(feed.tokens);
  visit(feed.bytes);
}

// Every rank runs one build, so plain structs travel as they are.
std::string pack(Batch& batch) {
  std::string message;
  PackedFeed feed = packed(batch.feeds[0]);
  PackedLoads adapters = packed(batch.adapter_loads);
  for_each_list(batch, feed, adapters, [&]<typename T>(const std::vector<T>& list) {
    static_assert(std::is_trivially_copyable_v<T>);
    const size_t count = list.size();
    message.append(reinterpret_cast<const char*>(&count), sizeof count);
    if (count > 0) message.append(reinterpret_cast<const char*>(list.data()), count * sizeof(T));
  });
  return message;
}

// The batch points into `feed`.
void unpack(std::string_view message, Batch& batch, PackedFeed& feed) {
  const auto read = [&](void* to, size_t bytes) { message.remove_prefix(message.copy(static_cast<char*>(to), bytes)); };
  PackedLoads adapters;
  for_each_list(batch, feed, adapters, [&]<typename T>(std::vector<T>& list) {
    size_t count = 0;
    read(&count, sizeof count);
    list.resize(count);
    read(list.data(), count * sizeof(T));
  });
  batch.adapter_loads = loads_in(adapters);
  batch.feeds[0] = rows_in(feed, batch.tokens.size());
}

class Leader final : public Executable {
 public:
  Leader(std::unique_ptr<Executable> own, std::shared_ptr<Ranks> ranks, Work work)
      : ranks_(std::move(ranks)), own_(std::move(own)), work_(work) {}

  ~Leader() override {
    try {
      guarded([this] {
        finish_sampling();
        std::string dismissal;
        ranks_->broadcast(dismissal);
        ranks_->agree_to_part();
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job then ends with this process.
    }
  }

  // The other ranks cannot see this one's picks, so a batch that uses them waits for them. The engine still schedules
  // and commits while the devices run.
  void forward(const Batch& batch) override {
    guarded([&] {
      Batch resolved = batch;
      for (TokenId& token : resolved.tokens) {
        if (token >= 0) continue;
        finish_sampling();
        token = picks_.at(~static_cast<size_t>(token));
      }
      std::string message = pack(resolved);
      ranks_->broadcast(message);
      own_->forward(resolved);
    });
  }

  void sample(const SampleBatch& batch) override {
    guarded([&] { own_->sample(batch); });
    is_sampling_ = true;
  }

  void collect(SampleResult& result) override {
    guarded([this] { finish_sampling(); });
    std::swap(result, result_);
  }

  std::optional<std::string> failure() const override { return ranks_->watchdog().failure(); }
  Buffer& arena() override { return own_->arena(); }

 private:
  void finish_sampling() {
    if (!std::exchange(is_sampling_, false)) return;
    own_->collect(result_);
    picks_.clear();
    for (const SampleOutput& row : result_.rows) picks_.push_back(row.token);
  }

  // A step that a failure cut short may have ended with any result.
  template <typename Call>
  void guarded(const Call& call) {
    Watchdog& watchdog = ranks_->watchdog();
    watchdog.set_work(work_);
    try {
      call();
    } catch (const std::exception& error) {
      watchdog.report(error.what());
    }
    watchdog.set_work(Work::none);
    if (watchdog.has_failed()) throw Error(ErrorKind::internal, watchdog.failure().value_or(""));
  }

  std::shared_ptr<Ranks> ranks_;
  std::unique_ptr<Executable> own_;
  Work work_;
  bool is_sampling_ = false;
  SampleResult result_;
  std::vector<TokenId> picks_;
};

}  // namespace

std::unique_ptr<Executable> lead(std::unique_ptr<Executable> own, std::shared_ptr<Ranks> ranks,
                                 const DeviceInfo& device) {
  return std::make_unique<Leader>(std::move(own), std::move(ranks), work_on(device));
}

void follow(Executable& own, Ranks& ranks, const DeviceInfo& device) {
  std::string message;
  Batch batch;
  PackedFeed feed;
  SampleResult nothing;
  for (ranks.broadcast(message); !message.empty(); ranks.broadcast(message)) {
    unpack(message, batch, feed);
    ranks.watchdog().set_work(work_on(device));
    own.forward(batch);
    own.sample({});
    own.collect(nothing);
    ranks.watchdog().set_work(Work::none);
  }
  ranks.agree_to_part();
}

}  // namespace quire
