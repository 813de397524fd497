// A trie with integer labels, whose edges are all in one open-addressed hash table.
#pragma once

#include <sys/mman.h>

#include <algorithm>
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

// A vector, or else a read-only view of a mapped file.
template <class T>
struct Table {
  const T& operator[](size_t place) const { return mapped ? mapped[place] : own[place]; }
  size_t size() const { return mapped ? mapped_size : own.size(); }

  // Makes room, in huge pages if it can: a large table is read all over.
  void Reserve(size_t count) {
    own.reserve(count);
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kPage = 1 << 21;
    const auto first = reinterpret_cast<uintptr_t>(own.data()) / kPage * kPage + kPage;
    if (const auto end = reinterpret_cast<uintptr_t>(own.data() + count); first + kPage <= end) {
      madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
    }
#endif
  }

  std::vector<T> own;
  const T* mapped = nullptr;
  size_t mapped_size = 0;
};

class Trie {
 public:
  size_t size() const { return edges_.size(); }
  Node Parent(Node node) const { return edges_[node] >> 32; }
  uint32_t Label(Node node) const { return edges_[node]; }

  // Returns the child with this label, or kRoot if there is none.
  Node Child(Node parent, uint32_t label) const { return slots_[SlotOf(Edge(parent, label))]; }

  // Returns the child with this label, and adds it if it is new.
  Node Add(Node parent, uint32_t label) {
    if (3 * size() > 2 * slots_.size()) Reserve(2 * size());
    Node& child = slots_.own[SlotOf(Edge(parent, label))];
    if (child != kRoot) return child;
    if (size() >= kMostNodes) throw std::length_error("more than 2^31 entries");
    edges_.own.push_back(Edge(parent, label));
    return child = size() - 1;
  }

  // Says that such a child will soon be looked for.
  void Prefetch(Node parent, uint32_t label) const {
    __builtin_prefetch(&slots_[FirstSlot(Edge(parent, label))]);
  }

  // Makes room for this many nodes in all.
  void Reserve(size_t count) {
    if ((count = std::min(count, kMostNodes)) * 3 <= 2 * slots_.size()) return;
    slots_.own = std::vector<Node>();  // So that the old and the new are not held at once.
    edges_.Reserve(count), slots_.Reserve(count * 3 / 2 + 2);
    slots_.own.assign(count * 3 / 2 + 2, kRoot);
    for (Node node = 1; node < size(); ++node) slots_.own[SlotOf(edges_[node])] = node;
  }

  // Calls `visit` with each Table, to store or to map it.
  template <class Visit>
  void ForTables(Visit visit) {
    visit(edges_), visit(slots_);
  }

 private:
  static constexpr size_t kMostNodes = size_t{1} << 31;
  static uint64_t Edge(Node parent, uint32_t label) { return uint64_t{parent} << 32 | label; }

  size_t FirstSlot(uint64_t edge) const { return (MixBits(edge) >> 32) * slots_.size() >> 32; }

  size_t SlotOf(uint64_t edge) const {
    size_t slot = FirstSlot(edge);
    while (slots_[slot] != kRoot && edges_[slots_[slot]] != edge) {
      if (++slot == slots_.size()) slot = 0;
    }
    return slot;
  }

  Table<uint64_t> edges_ = {{0}};  // By node: the edge that leads to it.
  Table<Node> slots_ = {std::vector<Node>(16, kRoot)};
};

}  // namespace asrkit
