// libFuzzer's entry to the .fnn reader. What it accepts is also run, if that is quick.
#include <zlib.h>

#include <cstdlib>
#include <cstring>

#include "core/model_file.h"
#include "fastnn.h"

namespace {

using fastnn::Graph, fastnn::Index, fastnn::ModelFile;

/// Sets the length and the checksum, behind which a mutation would otherwise never get.
void reseal(std::vector<Bytef>& file) {
  if (file.size() < ModelFile::kHeaderBytes) return;
  const std::uint64_t length = file.size();
  std::memcpy(&file[16], &length, sizeof length);
  const auto checksum = static_cast<std::uint32_t>(crc32_z(0, &file[16], length - 16));
  std::memcpy(&file[12], &checksum, sizeof checksum);
}

bool is_quick(const Graph& graph) {
  Index elements = 0;
  for (int value = 0; value <= graph.output(); ++value) elements += graph.size(value);
  return elements <= 4096 && graph.size(graph.output()) <= 64;
}

void expect(bool condition) {
  if (!condition) std::abort();
}

void run(const fastnn_model* model) {
  constexpr Index kRows = 3;
  fastnn_model_info info;
  expect(fastnn_model_describe(model, &info) == FASTNN_OK);
  fastnn_context_config config{};
  config.x_dtype = config.y_dtype = info.dtype;
  config.rows = 2;
  config.jacobian = 1;
  fastnn_context* context;
  expect(fastnn_context_create(model, &config, &context) == FASTNN_OK);

  // Of exactly the right sizes, so that the sanitizer sees any step past them.
  const Index width = info.dtype == FASTNN_FLOAT32 ? 4 : 8;
  std::vector<char> x(kRows * info.input.size * width, 0x3f), y(kRows * info.output.size * width),
      jacobians(y.size() * info.input.size);
  expect(fastnn_predict(context, kRows, x.data(), y.data()) == FASTNN_OK);
  expect(fastnn_jacobian(context, kRows, x.data(), jacobians.data()) == FASTNN_OK);
  fastnn_context_free(context);
}

void load(const std::vector<Bytef>& file) {
  fastnn_model* model;
  const fastnn_status status =
      fastnn_model_from_memory(file.data(), file.size(), FASTNN_CPU, &model);
  expect(status == FASTNN_OK || status == FASTNN_BAD_FILE);
  if (model && is_quick(ModelFile::read(std::as_bytes(std::span(file))).graph)) run(model);
  fastnn_model_free(model);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  if (size == 0) return 0;
  std::vector<Bytef> file(data, data + size);
  load(file);
  reseal(file);
  load(file);
  return 0;
}
