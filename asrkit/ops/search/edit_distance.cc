// Levenshtein distance and alignment, 64 cells at a time (Myers 1999, in Hyyrö's formulation).
//
// With D[i][j] the distance between the first i reference and j hypothesis tokens, a column j is
// held as two bit vectors: where D[i + 1][j] - D[i][j] is +1, and where it is -1.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace asrkit {
namespace {

using Tokens = std::vector<int64_t>;

// 64 rows of a column: the bits where the distance rises, and where it falls.
struct Block {
  uint64_t up = ~uint64_t{0}, down = 0;
};
using Column = std::vector<Block>;

// Calls `visit` with column 0, 1, ... hypothesis.size().
template <class Visit>
void Sweep(const Tokens& reference, const Tokens& hypothesis, Visit visit) {
  Column column((reference.size() + 63) / 64);
  std::unordered_map<int64_t, std::vector<uint64_t>> match_masks;
  for (size_t i = 0; i < reference.size(); ++i) {
    match_masks.try_emplace(reference[i], column.size()).first->second[i / 64] |= uint64_t{1}
                                                                                  << i % 64;
  }
  visit(column);
  for (const int64_t token : hypothesis) {
    const auto found = match_masks.find(token);
    uint64_t carry_up = 1, carry_down = 0;  // The step to the right, in the row above the block.
    for (size_t b = 0; b < column.size(); ++b) {
      auto& [up, down] = column[b];
      const uint64_t match = (found == match_masks.end() ? 0 : found->second[b]) | carry_down;
      const uint64_t same_as_diagonal = (((match & up) + up) ^ up) | match | down;
      const uint64_t right_up = down | ~(same_as_diagonal | up), right_down = same_as_diagonal & up;
      const uint64_t above_up = right_up << 1 | carry_up, above_down = right_down << 1 | carry_down;
      up = above_down | ~(same_as_diagonal | above_up);
      down = above_up & same_as_diagonal;
      carry_up = right_up >> 63;
      carry_down = right_down >> 63;
    }
    visit(column);
  }
}

bool Rises(const Column& column, size_t i) { return column[i / 64].up >> i % 64 & 1; }
bool Falls(const Column& column, size_t i) { return column[i / 64].down >> i % 64 & 1; }

int64_t Distance(const Tokens& reference, const Tokens& hypothesis) {
  int64_t distance = hypothesis.size();
  size_t j = 0;
  Sweep(reference, hypothesis, [&](const Column& column) {
    if (j++ < hypothesis.size()) return;
    for (size_t i = 0; i < reference.size(); ++i) distance += Rises(column, i) - Falls(column, i);
  });
  return distance;
}

// Returns a letter for each edit: =, S, D or I. Among equally cheap alignments it picks the one
// that jiwer does, so that the counts of each kind of error agree: common ends match, and walking
// back a deletion goes before an insertion.
std::string Align(Tokens reference, Tokens hypothesis) {
  const auto [reference_start, hypothesis_start] =
      std::mismatch(reference.begin(), reference.end(), hypothesis.begin(), hypothesis.end());
  const size_t prefix = reference_start - reference.begin();
  reference.erase(reference.begin(), reference_start);
  hypothesis.erase(hypothesis.begin(), hypothesis_start);
  std::string edits;  // Last first.
  while (!reference.empty() && !hypothesis.empty() && reference.back() == hypothesis.back()) {
    reference.pop_back();
    hypothesis.pop_back();
    edits += '=';
  }

  std::vector<Column> columns;
  Sweep(reference, hypothesis, [&](const Column& column) { columns.push_back(column); });
  for (size_t i = reference.size(), j = hypothesis.size(); i > 0 || j > 0;) {
    if (i > 0 && Rises(columns[j], i - 1)) {
      edits += 'D', --i;
    } else if (i == 0 || Falls(columns[j - 1], i - 1)) {
      edits += 'I', --j;
    } else {
      edits += reference[--i] == hypothesis[--j] ? '=' : 'S';
    }
  }
  edits.append(prefix, '=');
  return {edits.rbegin(), edits.rend()};
}

}  // namespace
}  // namespace asrkit

PYBIND11_MODULE(_levenshtein, module) {
  using Unlocked = pybind11::call_guard<pybind11::gil_scoped_release>;
  module.def("distance", &asrkit::Distance, Unlocked());
  module.def("align", &asrkit::Align, Unlocked());
}
