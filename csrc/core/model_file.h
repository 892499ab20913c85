// The .fnn inference file, which docs/embedding.md specifies. Reading trusts nothing in it.
#pragma once

#include <span>

#include "core/graph.h"

namespace fastnn {

class Network;

using Bytes = std::span<const std::byte>;

/// Refuses a network that no reader would take. `nodes` are those that it was made from.
std::string write_model_file(const std::vector<Node>& nodes, Network& network);

struct ModelFile {
  static constexpr size_t kHeaderBytes = 24;

  /// Refuses a file by its first kHeaderBytes and its length, so that the rest need not be read.
  static void check_header(Bytes start, std::uint64_t length);
  static ModelFile read(Bytes file);

  Graph graph;
  std::vector<Bytes> parameters;  // within the file, in the public layout, at any alignment
};

}  // namespace fastnn
