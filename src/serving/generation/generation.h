#pragma once

#include <memory>
#include <vector>

#include "serving/generation/beam_search.h"
#include "serving/generation/choice_decoder.h"
#include "serving/generation/delta.h"
#include "serving/generation/mailbox.h"
#include "serving/generation/prepared_request.h"
#include "serving/model/dispatcher.h"

namespace quire {

// One request on its way through the engine. It has no thread: its owner polls it after each `wake`, from one thread
// at a time, and all text is made there. Destroying it cancels what is unfinished.
class Generation {
 public:
  // Checks the request, which may take seconds.
  Generation(ServedModel& model, GenerationRequest request, Wake wake, Clock::time_point received = Clock::now(),
             Tracer tracer = nullptr);
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  // Queues it, or fails where the server is full. Of very many choices only enough to keep the engine busy are queued
  // at once, since each holds copies of its prompt; poll() queues the rest as those end.
  void start();

  // What is ready, at most one delta for each choice. Fails where any choice has.
  std::vector<Delta> poll();
  bool finished() const { return next_choice_ > 0 && open_choices_ == 0; }
  // Of tokens that have come since the last poll.
  size_t unread_bytes() const { return mailbox_.unread_bytes(); }
  // Asks for another poll, though nothing may have come.
  void wake() const { mailbox_.wake(); }

  const ServedModel& model() const { return model_; }
  RequestMemory& memory() const { return model_.admission().memory(); }
  // Of the engine that runs it, and of its adapter.
  const std::string& fingerprint() const { return fingerprint_; }
  const PreparedRequest& prepared() const { return prepared_; }
  Clock::time_point received() const { return received_; }
  const RequestStats& stats(int choice) const { return choices_[static_cast<size_t>(choice)].stats; }
  const Usage& usage() const { return usage_; }

 private:
  struct Choice {
    std::unique_ptr<ChoiceDecoder> decoder;  // From when it is queued until its last delta is taken.
    RequestStats stats;
    Clock::time_point last_update;
    size_t gathered_bytes = 0;
    int tokens = 0;
    bool queued = true;  // Nothing has come for it yet.
    bool ended = false;
  };

  Observer& observer() { return model_.engines().observer(placement_.engine()); }
  int choices_at_once() const;
  void queue_choices();
  void submit(int index);
  Delta take(int index);
  void start_round(size_t prompt);
  void receive(Mailbox::Arrival arrival);
  void decode(int index, Update update, Clock::time_point time);
  void note_progress(int index, const Update& update, Clock::time_point time);
  void retire(int index, std::string_view reason);
  void retire_open_choices(std::string_view reason);

  ServedModel& model_;
  Clock::time_point received_;
  Tracer tracer_;
  PreparedRequest prepared_;
  Placement placement_;
  std::string fingerprint_;
  std::vector<Choice> choices_;
  std::vector<BeamSearch> searches_;
  int open_choices_ = 0;
  int next_choice_ = 0;         // The first that has not been queued.
  uint64_t sharing_group_ = 0;  // Of the choices of the prompt that is being queued.
  MemoryLease held_;            // The prompts, and the queued choices' copies of them.
  MemoryLease gathered_;        // Tokens that are not yet in a delta.
  Usage usage_;
  std::vector<Mailbox::Arrival> arrivals_;
  std::vector<int> changed_;
  Mailbox mailbox_;
};

}  // namespace quire
