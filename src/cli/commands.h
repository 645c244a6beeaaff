#pragma once

#include <memory>

#include "serving/flags/syntax/flags.h"

namespace quire {

class Command {
 public:
  virtual ~Command() = default;

  // The setters write into this object.
  virtual Flags flags() = 0;

  // Returns the exit status.
  virtual int run() = 0;
};

std::unique_ptr<Command> make_serve_command();
std::unique_ptr<Command> make_chat_command();
std::unique_ptr<Command> make_run_batch_command();
std::unique_ptr<Command> make_transcribe_command();
std::unique_ptr<Command> make_pull_command();
std::unique_ptr<Command> make_list_command();
std::unique_ptr<Command> make_remove_command();
std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_bench_serve_command();
std::unique_ptr<Command> make_inspect_command();
std::unique_ptr<Command> make_doctor_command();
std::unique_ptr<Command> make_verify_command();
std::unique_ptr<Command> make_replay_command();

}  // namespace quire
