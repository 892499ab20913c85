// Serves one model from several threads: echo "1 0  0.5 -2" | serve pendulum.fnn
// Each request is one row of numbers, and gets one line as its answer.
#include <fastnn.h>

#include <atomic>
#include <future>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kWorkers = 4;

void check(fastnn_status status) {
  if (status != FASTNN_OK) throw std::runtime_error(fastnn_last_error());
}

auto load(const char* path) {
  fastnn_model* model;
  check(fastnn_model_load(path, FASTNN_CPU, &model));
  return std::unique_ptr<fastnn_model, decltype(&fastnn_model_free)>(model, fastnn_model_free);
}

auto context_of(const fastnn_model* model) {
  fastnn_context* context;
  check(fastnn_context_create(model, nullptr, &context));
  return std::unique_ptr<fastnn_context, decltype(&fastnn_context_free)>(context,
                                                                         fastnn_context_free);
}

void serve(const char* path) {
  const auto model = load(path);
  fastnn_model_info info;
  check(fastnn_model_describe(model.get(), &info));
  const size_t inputs = info.input.size, outputs = info.output.size;

  const std::vector<float> requests(std::istream_iterator<float>(std::cin), {});
  if (!std::cin.eof() || requests.size() % inputs != 0) {
    throw std::runtime_error("expected rows of " + std::to_string(inputs) + " numbers");
  }
  const size_t count = requests.size() / inputs;
  std::vector<float> answers(count * outputs);

  // The threads share the model, and each has a context of its own.
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    const auto context = context_of(model.get());
    for (size_t i = next++; i < count; i = next++) {
      check(fastnn_predict(context.get(), 1, &requests[i * inputs], &answers[i * outputs]));
    }
  };
  std::vector<std::future<void>> workers;
  for (int i = 0; i < kWorkers; ++i) workers.push_back(std::async(std::launch::async, work));
  for (auto& worker : workers) worker.get();

  for (size_t i = 0; i < answers.size(); ++i) {
    std::cout << std::setprecision(9) << answers[i] << ((i + 1) % outputs == 0 ? '\n' : ' ');
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: serve MODEL.fnn < ROWS");
    serve(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
