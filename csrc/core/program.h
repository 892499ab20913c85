// A program is what one batch goes through: a list of fused operations over numbered tensors, the
// same for every device.
#pragma once

#include "core/training.h"

namespace fastnn {

using Id = int;  // of a tensor
constexpr Id kNone = -1;

enum class Home : std::uint8_t {
  Rows,       // in the arena, one row for each sample
  Single,     // in the arena, one for the whole batch
  Kept,       // in the plan, valid until the weights change
  Weights,    // in the network's flat buffer of packed weights
  Gradients,  // in the flat buffer that mirrors it
  // The caller's own memory:
  Input,
  Target,
  Output,
  OutputGradient,
  InputGradient,
  Weight,
  Bias,
  WeightGradient,
  BiasGradient,
};
constexpr size_t kHomes = static_cast<size_t>(Home::BiasGradient) + 1;

struct Tensor {
  Home home;
  Index size;        // elements, in one row if it has rows
  Index stride = 0;  // from row to row
  Index offset = 0;  // in the flat buffers
};

/// The arrays that rows are gathered from.
enum class Source : std::uint8_t { Input, Target, SampleWeight };

/// Where a finished gradient goes: into `gradient` if there is one, else straight into the update.
struct Sink {
  Id weights = kNone, gradient = kNone;
  bool bias = false;  // is updated with StepConstants::for_bias()
};

/// What an operation does to its result before storing it.
struct Finish {
  Id bias = kNone;
  bool relu = false;
  Id mask = kNone;  // a ReLU's output: the result is zeroed where that is not positive
};

namespace op {
// clang-format off
struct Gather { Source source; Scaling scaling; Id y; };
struct Check { Source source; bool allow_nan, whole; double low, high; Id x; };
struct Pack { WeightShape shape; Id plain, packed; };
struct Unpack { WeightShape shape; Id packed, plain; };

struct Conv { Convolution convolution; Id x, weight, y; Finish finish; };
/// From the convolution's output side to its input side: an input gradient or a transposed layer.
struct ConvTranspose { Convolution convolution; Id x, weight, y; Finish finish; };
struct ConvWeightGradient { Convolution convolution; Id x, dy; Sink sink; };
struct ChannelSum { Index channels; Id x; Sink sink; };

struct Activate { Activation activation; Id x, y; };
struct ActivateBackward { Activation activation; Id x, dy, dx; };
struct Softmax { Index channels; bool logarithm; Id x, y; };
struct SoftmaxBackward { Index channels; bool logarithm; Id y, dy, dx; };
struct Add { Id a, b, y; Finish finish; };
struct Rescale { Scaling scaling; Id x, y; };
struct Permute { Shape shape, axes; Id x, y; };
/// `layer` keys the random numbers, so the backward pass draws the same ones.
struct Dropout { double rate; int layer; Id x, y; };
struct Augment { Jitter jitter; int layer; bool inverse; Id x, y; };

struct MaxPool { Window window; Index channels; Id x, y, winners; };
struct MaxPoolBackward { Window window; Index channels; Id winners, dy, dx; };
struct SumPool { Window window; Index channels; double scale; Id x, y; };
/// SumPool's transpose: adds each element of x to every cell of its window in y.
struct SpreadPool { Window window; Index channels; double scale; Id x, y; };

struct Norm { Index channels; double eps; Id x, weight, bias; };
/// `statistics` has room for four values a channel. The backend chooses their form and may add more.
/// With `owns_input`, no other operation reads x, nor does any backward pass.
struct BatchNorm { Norm norm; bool from_batch; Id mean, variance, statistics, y; Finish finish; bool owns_input; };
/// Also moves the running statistics by `momentum`, since by now the loss has proved finite.
struct BatchNormBackward { BatchNorm forward; double momentum; Id dy, dx; Sink weight, bias; };
struct LayerNorm { Norm norm; Id y; };
/// `weighted` gets dy times the normalised input, whose channel sums are the weight's gradient.
struct LayerNormBackward { Norm norm; Id dy, dx, weighted; };

/// Adds to the run's Scores. With `stops`, a loss that is not finite ends the run.
struct Loss { Objective objective; Index channels; Id y, target, sample_weight, dy; bool stops; };
struct Metrics { Objective objective; Index channels; Id y, target; };
/// Clips the finished gradients and applies them.
struct Update { std::vector<Sink> sinks; };
/// Control returns to the caller, who may then run the rest once or many times.
struct Pause {};
// clang-format on
}  // namespace op

using Op = std::variant<op::Gather, op::Check, op::Pack, op::Unpack, op::Conv, op::ConvTranspose,
                        op::ConvWeightGradient, op::ChannelSum, op::Activate, op::ActivateBackward,
                        op::Softmax, op::SoftmaxBackward, op::Add, op::Rescale, op::Permute,
                        op::Dropout, op::Augment, op::MaxPool, op::MaxPoolBackward, op::SumPool,
                        op::SpreadPool, op::BatchNorm, op::BatchNormBackward, op::LayerNorm,
                        op::LayerNormBackward, op::Loss, op::Metrics, op::Update, op::Pause>;

struct Program {
  Dtype dtype = Dtype::Float32;
  Index rows = 0;               // the most in a batch; exactly this many if gradients are summed
  bool steady_weights = false;  // what is derived from the weights may be kept between runs
  std::vector<Tensor> tensors;
  std::vector<Op> ops;

  Id add(const Tensor& tensor) {
    tensors.push_back(tensor);
    return static_cast<Id>(tensors.size() - 1);
  }

  /// Rows start on cache lines, and lie off powers of two so that a column spreads over the cache.
  Id add_rows(Index size) {
    const Index line = 64 / size_of(dtype);
    Index stride = size <= 2 ? size : round_up(size, 2 * size <= line ? line / 2 : line);
    if (stride % (8 * line) == 0) stride += line;
    return add({Home::Rows, size, stride});
  }
};

}  // namespace fastnn
