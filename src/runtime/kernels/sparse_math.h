#pragma once

#include <cstdint>

#include "program/retention.h"

// Which entries the ops of program/ops/sparse.h read, for every backend. Device code includes this header.
namespace quire {

// The position whose page holds an entry.
constexpr int last_position_of(int entry, int stride) { return (entry + 1) * stride - 1; }

// A number that sorts as the float with these bits does, and is never 0. Zeros are equal, and NaN is the greatest.
constexpr uint32_t order_of(uint32_t bits) {
  constexpr uint32_t kSign = 0x80000000;
  if ((bits & ~kSign) > 0x7F800000) return UINT32_MAX;
  return bits > kSign ? ~bits : bits | kSign;
}

// What a ChooseKeys chooses among: entries, or runs of them.
struct Candidates {
  int stride = 1;
  int run = 1;
  int count = 0;  // To be chosen.
  int latest = 0;

  constexpr int entries_at(int position) const { return (position + 1) / stride; }
  constexpr int at(int position) const { return (entries_at(position) + run - 1) / run; }
  constexpr bool need_scores(int position) const { return at(position) > count; }
  // The order of a score, where the candidate is one of `all`.
  constexpr uint32_t order(uint32_t bits, int candidate, int all) const {
    if (candidate >= all - latest) return UINT32_MAX;
    return order_of(bits) == UINT32_MAX ? UINT32_MAX - 1 : order_of(bits);
  }
};

// The keys of one token's SparseAttention, in the order of its sums: the window's, the chosen ones, and the rest.
struct KeyList {
  int window_first = 0;
  int window_count = 0;
  int stride = 1;
  int run = 1;
  int visible = 0;
  int runs = 0;  // That may have been chosen.
  int chosen_end = 0;
  int rest_first = 0;
  int size = 0;

  constexpr bool in_window(int index) const { return index < window_count; }

  // The position whose page holds a key, or -1 if there is no such key.
  constexpr int position(int index, const float* chosen) const {
    if (index >= size) return -1;
    if (in_window(index)) return window_first + index;
    if (index >= chosen_end) return last_position_of(rest_first + index - chosen_end, stride);
    const float pick = chosen[(index - window_count) / run];
    if (!(pick >= 0 && pick < static_cast<float>(runs))) return -1;
    const int entry = static_cast<int>(pick) * run + (index - window_count) % run;
    return entry < visible ? last_position_of(entry, stride) : -1;
  }
};

// What of a SparseAttention decides its keys.
struct KeyRule {
  bool windowed = false;
  Retention window;
  int stride = 0;  // 0: there is only the window.
  int count = 0;   // Of a choice. 0: there is none.
  int run = 1;
  bool tail = false;

  constexpr KeyList at(int position) const {
    KeyList list{.stride = stride, .run = run};
    list.window_first = window.first_visible(position);
    list.window_count = windowed ? position + 1 - list.window_first : 0;
    list.visible = stride > 0 ? (position + 1) / stride : 0;
    list.runs = count > 0 ? (list.visible + (tail ? 0 : run - 1)) / run : 0;
    list.chosen_end = list.window_count + (list.runs < count ? list.runs : count) * run;
    list.rest_first = count == 0 || tail ? list.runs * run : list.visible;
    list.size = list.chosen_end + list.visible - list.rest_first;
    return list;
  }

  // No list is longer, in a sequence of `length`.
  constexpr int most_keys(int length) const { return at(length - 1).size + window.chunk + run; }
};

}  // namespace quire
