#pragma once

#include "verify/harness/cases/cases.h"

// A test program that links backend_conformance defines these two, and so holds its backend to the shared suite.
namespace quire::harness {

Backend open_tested_backend();

// Every case that the backend must run.
std::vector<Case> tested_cases();

}  // namespace quire::harness
