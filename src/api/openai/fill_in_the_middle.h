#pragma once

#include <string>
#include <vector>

#include "serving/generation/generation_request.h"
#include "serving/model/served_model.h"

namespace quire::api {

// What else a model may read as it fills in.
struct Surroundings {
  struct File {
    std::string name;
    std::string text;
  };
  std::vector<File> other_files;
  std::string start_of_middle;  // The reply goes on from it.
};

bool can_fill_in_the_middle(const Tokenizer& tokenizer);

// Makes each of the request's prompts ask for what lies between it and `suffix`, in the model's own marking. Rejects
// the request where the model has none.
void fill_in_the_middle(const ServedModel& model, const std::string& suffix, GenerationRequest& request,
                        const Surroundings& surroundings = {});

}  // namespace quire::api
