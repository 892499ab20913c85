#include "core/model_file.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/network.h"

namespace fastnn {
namespace {

static_assert(std::endian::native == std::endian::little);

using Count = std::uint32_t;

// As in PNG, the high byte and the line ends show a file that was handled as text.
constexpr std::string_view kMagic = "\211FNN\r\n\032\n";
constexpr Count kVersion = 1;
constexpr size_t kChecksumAt = 12, kLengthAt = 16;
enum OptionForm : Count { kWord, kNumbers };

constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 31;
constexpr Count kMaxOptions = 16, kMaxWordLength = 32, kMaxInputs = 2;
// A few bytes can describe any amount of working memory, so that has limits of its own.
constexpr Index kMaxValueElements = Index{1} << 26, kMaxTotalElements = Index{1} << 29;

/// CRC-32 as in zlib.
Count checksum(Bytes bytes) {
  static constexpr auto kTable = [] {
    std::array<Count, 256> table{};
    for (Count byte = 0; byte < table.size(); ++byte) {
      Count rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ (rest & 1 ? 0xedb88320 : 0);
      table[byte] = rest;
    }
    return table;
  }();
  Count rest = ~Count{0};
  for (const std::byte byte : bytes) {
    rest = (rest >> 8) ^ kTable[(rest ^ static_cast<Count>(byte)) & 0xff];
  }
  return ~rest;
}

/// The elements of the padded image that a layer's window slides over; 0 if it has none.
double padded_elements(const Graph& graph, int index) {
  const auto padded = [](const Window& window, Index channels) {
    const auto cells = [](const Axis& axis) {
      return static_cast<double>(
          std::max({axis.before + axis.in, axis.reach(axis.out), axis.stride, axis.dilation}));
    };
    return cells(window.height) * cells(window.width) * static_cast<double>(channels);
  };
  return std::visit([&](const auto& layer) {
    if constexpr (requires { layer.convolution; }) {
      return padded(layer.convolution.window, layer.convolution.in_channels);
    }
    if constexpr (requires { layer.window; })
      return padded(layer.window, graph.channels(index + 1));
    return 0.0;
  }, graph.layers[index].kind);
}

void check_working_memory(const Graph& graph) {
  double total = 0;
  for (int value = 0; value <= graph.output(); ++value) {
    const double elements = std::max(static_cast<double>(graph.size(value)),
                                     value > 0 ? padded_elements(graph, value - 1) : 0);
    require(elements <= kMaxValueElements, value > 0 ? join("node ", value - 1) : "the input",
            " needs ", elements, " elements for one sample, and a .fnn file allows 2^26");
    total += elements;
  }
  require(total <= kMaxTotalElements, "the layers need ", total,
          " elements in all for one sample, and a .fnn file allows 2^29");
}

void check_length(std::uint64_t length) {
  require(length <= kMaxFileBytes, "it takes ", length, " bytes, and a .fnn file has at most 2^31");
}

size_t bytes_of(const Parameter& parameter, Dtype dtype) {
  return parameter.matrices.size() * size_of(dtype);
}

struct Writer {
  template <class T>
  void put(T value) {
    file.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  template <class T, class Values>
  void list(const Values& values) {
    put<Count>(values.size());
    for (const auto value : values) put<T>(value);
  }

  void node(const Node& node) {
    list<char>(node.kind);
    list<Count>(node.inputs);
    put<Count>(node.options.size());
    for (const auto& [name, value] : node.options) {
      list<char>(name);
      put(node.is_word(name) ? kWord : kNumbers);
      node.is_word(name) ? list<char>(node.word(name)) : list<double>(node.numbers(name));
    }
  }

  std::string file;
};

/// Every count is held to its limit and to the bytes that are left before it sizes anything.
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  Bytes take(size_t size) {
    require(size <= left(), "it describes more than it holds");
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <class T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  Count count(size_t limit, const char* what) {
    const auto count = get<Count>();
    require(count <= limit, "it claims ", count, " ", what, ", and the limit is ", limit);
    return count;
  }

  template <class T>
  std::vector<T> list(size_t limit, const char* what) {
    Reader items(take(count(limit, what) * sizeof(T)));
    std::vector<T> values(items.left() / sizeof(T));
    for (T& value : values) value = items.get<T>();
    return values;
  }

  /// Words end up in messages, so they hold nothing that a terminal would act on.
  std::string word() {
    const auto letters = list<char>(kMaxWordLength, "letters in a word");
    require(std::ranges::all_of(letters, [](char c) { return c > ' ' && c <= '~'; }),
            "a word in it is not printable ASCII");
    return {letters.begin(), letters.end()};
  }

  Node node(Count index) {
    Node node{word(), std::to_string(index), list<int>(kMaxInputs, "inputs of a node"), {}};
    for (Count options = count(kMaxOptions, "options of a node"); options > 0; --options) {
      const auto [option, is_new] = node.options.try_emplace(word());
      require(is_new, "node ", index, " has the option ", option->first, " twice");
      const auto form = get<Count>();
      require(form == kWord || form == kNumbers, "an option has the unknown form ", form);
      if (form == kWord) option->second = word();
      else option->second = list<double>(kMaxValueElements, "numbers in an option");
    }
    return node;
  }

  Graph graph() {
    const auto bits = get<Count>();
    require(bits == 32 || bits == 64, "its numbers have ", bits, " bits, expected 32 or 64");
    const Shape input_shape = list<Index>(kMaxRank, "axes");
    std::vector<Node> nodes;
    for (Count i = 0, all = count(kMaxNodes, "nodes"); i < all; ++i) nodes.push_back(node(i));
    return {nodes, input_shape, bits == 32 ? Dtype::Float32 : Dtype::Float64};
  }

 private:
  Bytes rest_;
};

void check_values(const Parameter& parameter, Dtype dtype, Bytes bytes) {
  const bool is_variance = parameter.name.ends_with(".running_var");
  with_type(dtype, [&]<class T>() {
    for (Reader values(bytes); values.left() > 0;) {
      const T value = values.get<T>();
      require(std::isfinite(value) && !(is_variance && value < 0), parameter.name, " holds ",
              value);
    }
  });
}

}  // namespace

std::string write_model_file(const std::vector<Node>& nodes, Network& network) {
  const Graph& graph = network.graph();
  check_working_memory(graph);
  Writer body;
  body.put<Count>(8 * size_of(graph.dtype));
  body.list<Index>(graph.shapes[0]);
  body.put<Count>(nodes.size());
  for (const Node& node : nodes) body.node(node);
  std::uint64_t length = ModelFile::kHeaderBytes + body.file.size();
  for (const Parameter& parameter : graph.parameters) length += bytes_of(parameter, graph.dtype);
  check_length(length);

  Writer whole{std::string(kMagic)};
  whole.file.reserve(length);
  whole.put(kVersion);
  whole.put<Count>(0);  // the checksum, once the rest is there
  whole.put(length);
  whole.file += body.file;
  for (int i = 0; i < std::ssize(graph.parameters); ++i) {
    std::vector<char> values(bytes_of(graph.parameters[i], graph.dtype));
    network.read(Slot::Weights, i, values.data());
    whole.file.append(values.data(), values.size());
  }
  const Count sum = checksum(std::as_bytes(std::span(whole.file)).subspan(kLengthAt));
  std::memcpy(&whole.file[kChecksumAt], &sum, sizeof sum);
  return std::move(whole.file);
}

void ModelFile::check_header(Bytes start, std::uint64_t length) {
  const auto begins = [&](size_t at, std::string_view text) {
    return start.size() >= at + text.size() &&
           std::memcmp(start.data() + at, text.data(), text.size()) == 0;
  };
  require(begins(0, kMagic), "it is no .fnn file",
          begins(8, "{") ? " but safetensors, as save() writes" : "",
          "; model.export(path) writes one");
  require(start.size() >= kHeaderBytes, "it is cut off within its header");
  const auto version = Reader(start.subspan(kMagic.size())).get<Count>();
  require(version == kVersion, "it has format version ", version,
          ", and this fastnn reads version ", kVersion, ". A newer file needs a newer fastnn");
  const auto stated = Reader(start.subspan(kLengthAt)).get<std::uint64_t>();
  check_length(stated);
  require(length == stated, length < stated ? "it is cut off" : "it is too long", ": it has ",
          length, " bytes, and its header says ", stated);
}

ModelFile ModelFile::read(Bytes file) {
  check_header(file, file.size());
  require(Reader(file.subspan(kChecksumAt)).get<Count>() == checksum(file.subspan(kLengthAt)),
          "it is damaged: its checksum does not match");
  Reader reader(file.subspan(kHeaderBytes));
  ModelFile model{reader.graph(), {}};
  check_working_memory(model.graph);
  for (const Parameter& parameter : model.graph.parameters) {
    model.parameters.push_back(reader.take(bytes_of(parameter, model.graph.dtype)));
    check_values(parameter, model.graph.dtype, model.parameters.back());
  }
  require(reader.left() == 0, "it has ", reader.left(), " bytes after its last weight");
  return model;
}

}  // namespace fastnn
