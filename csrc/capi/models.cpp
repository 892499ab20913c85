// Exported models: loading, describing and running them.
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "capi/context.h"
#include "core/model_file.h"

using namespace fastnn;
using namespace fastnn::capi;

struct fastnn_model {
  std::shared_ptr<const Model> shared;
};

struct fastnn_context : Context {
  using Context::Context;
};

namespace {

/// What `read` refuses is the file's fault, not an argument's.
template <class Read>
auto blaming(const char* file, const Read& read) {
  try {
    return read();
  } catch (const std::invalid_argument& error) {
    throw Failure(FASTNN_BAD_FILE, join("cannot load ", file, ": ", error.what()));
  }
}

std::vector<std::byte> read_file(const char* path) {
  const auto unreadable = [&](const std::string& cause) {
    return Failure(FASTNN_UNREADABLE_FILE, join("cannot read ", path, ": ", cause));
  };
  // Asked before opening, which would wait forever on a pipe.
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    throw unreadable(error ? error.message() : "it is no regular file");
  }
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) throw unreadable(std::generic_category().message(errno));
  const auto length = static_cast<size_t>(file.tellg());
  const auto first = [&](size_t size) {
    std::vector<std::byte> bytes(size);
    if (!file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
      throw unreadable("reading stopped before its end");
    }
    return bytes;
  };
  blaming(path, [&] {
    ModelFile::check_header(first(std::min(length, ModelFile::kHeaderBytes)), length);
  });
  return first(length);
}

fastnn_model* load(const char* name, Bytes bytes, fastnn_device device) {
  const OnDevice on({device, 0, nullptr});
  ModelFile file = blaming(name, [&] { return ModelFile::read(bytes); });
  const auto model = std::make_shared<Model>(std::move(file.graph), device, on.backend);
  for (size_t i = 0; i < file.parameters.size(); ++i) {
    const std::vector<std::byte> aligned(file.parameters[i].begin(), file.parameters[i].end());
    model->set(i, aligned.data());
  }
  return new fastnn_model{model};
}

fastnn_shape shape_of(const Graph& graph, int value) {
  static_assert(FASTNN_MAX_RANK == kMaxRank);
  fastnn_shape shape{graph.size(value), std::ssize(graph.shapes[value]), {}};
  std::ranges::copy(graph.shapes[value], shape.axes);
  return shape;
}

}  // namespace

fastnn_status fastnn_model_load(const char* path, fastnn_device device, fastnn_model** model) {
  return create(__func__, model,
                [&] { return load(path, read_file(&given("path", path)), device); });
}

fastnn_status fastnn_model_from_memory(const void* bytes, size_t size, fastnn_device device,
                                       fastnn_model** model) {
  return create(__func__, model, [&] {
    return load("the model", {&given("bytes", static_cast<const std::byte*>(bytes)), size}, device);
  });
}

void fastnn_model_free(fastnn_model* model) { delete model; }

fastnn_status fastnn_model_describe(const fastnn_model* model, fastnn_model_info* info) {
  return guarded(__func__, [&] {
    const Graph& graph = given("model", model).shared->graph;
    given("info", info) = {shape_of(graph, 0), shape_of(graph, graph.output()),
                           graph.dtype == Dtype::Float32 ? FASTNN_FLOAT32 : FASTNN_FLOAT64};
  });
}

fastnn_status fastnn_context_create(const fastnn_model* model, const fastnn_context_config* config,
                                    fastnn_context** context) {
  return create(__func__, context, [&] {
    return new fastnn_context(given("model", model).shared, or_defaults(config));
  });
}

void fastnn_context_free(fastnn_context* context) { delete context; }

fastnn_status fastnn_predict(fastnn_context* context, int64_t rows, const void* x, void* y) {
  return guarded(__func__, [&] { given("context", context).predict(rows, x, y); });
}

fastnn_status fastnn_jacobian(fastnn_context* context, int64_t rows, const void* x,
                              void* jacobians) {
  return guarded(__func__, [&] { given("context", context).jacobian(rows, x, jacobians); });
}
