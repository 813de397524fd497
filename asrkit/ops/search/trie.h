// A trie with integer labels, whose edges are all in one open-addressed hash table.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace asrkit {

// Nodes are numbered as they are added, so callers keep their data for each in a vector.
using Node = uint32_t;
constexpr Node kRoot = 0;

inline uint64_t MixBits(uint64_t x) {
  x = (x ^ x >> 32) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 32;
}

class Trie {
 public:
  size_t size() const { return edges_.size(); }

  // Returns the child with this label, or kRoot if there is none.
  Node Child(Node parent, uint32_t label) const { return slots_[SlotOf(Edge(parent, label))]; }

  // Returns the child with this label, and adds it if it is new.
  Node Add(Node parent, uint32_t label) {
    if (3 * size() > 2 * slots_.size()) Grow();
    Node& child = slots_[SlotOf(Edge(parent, label))];
    if (child != kRoot) return child;
    if (size() == UINT32_MAX - 1) throw std::length_error("more than 2^32 entries");
    edges_.push_back(Edge(parent, label));
    return child = size() - 1;
  }

 private:
  static uint64_t Edge(Node parent, uint32_t label) { return uint64_t{parent} << 32 | label; }

  size_t SlotOf(uint64_t edge) const {
    for (size_t slot = MixBits(edge);; ++slot) {
      slot &= slots_.size() - 1;
      if (slots_[slot] == kRoot || edges_[slots_[slot]] == edge) return slot;
    }
  }

  void Grow() {
    slots_.assign(2 * slots_.size(), kRoot);
    for (Node node = 1; node < size(); ++node) slots_[SlotOf(edges_[node])] = node;
  }

  std::vector<uint64_t> edges_ = {0};  // By node: the edge that leads to it.
  std::vector<Node> slots_ = std::vector<Node>(16, kRoot);
};

}  // namespace asrkit
