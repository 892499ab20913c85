// The backward pass: each layer's input gradient, then its weight gradients, which may overwrite
// the weights. A ReLU's gradient is folded into whatever computes the gradient of its output.
#include "core/draft.h"

namespace fastnn {
namespace {

struct Gradient {
  Id tensor = kNone;
  int producer = -1;       // the operation that wrote it, unless another value shares the tensor
  bool rectified = false;  // it includes the gradient of the ReLU that gave the value
};

bool fold_mask(Op& producer, Id mask) {
  return std::visit([mask](auto& operation) {
    if constexpr (requires { operation.finish; }) return (operation.finish.mask = mask) != kNone;
    return false;
  }, producer);
}

/// Writes the gradients of one layer, and returns that of its input.
class BackwardWriter {
 public:
  BackwardWriter(Draft& draft, int index, Gradient output)
      : draft_(draft),
        index_(index),
        input_(draft.graph.layers[index].inputs[0]),
        output_(output),
        x_(draft.values[input_]),
        y_(draft.values[index + 1]),
        dy_(output.tensor),
        channels_(draft.graph.channels(input_)) {}

  Gradient operator()(const layer::Linear& l) {
    Gradient result;
    if (draft_.needs_gradient[input_]) {
      const Id weight = draft_.parameter(index_, 0);
      result = l.transposed ? emit(op::Conv{l.convolution, dy_, weight, dx(), {}})
                            : emit(op::ConvTranspose{l.convolution, dy_, weight, dx(), {}});
    }
    if (draft_.learns(index_)) {
      draft_.emit(op::ConvWeightGradient{l.convolution, l.transposed ? dy_ : x_,
                                         l.transposed ? x_ : dy_, draft_.sink(index_, 0)});
      if (l.bias) sum_channels(dy_, 1);
    }
    return result;
  }
  Gradient operator()(const layer::Activate& l) {
    if (l.activation.is_relu()) return {rectify()};
    return emit(op::ActivateBackward{l.activation, x_, dy_, dx()});
  }
  Gradient operator()(const layer::Softmax& l) {
    return emit(op::SoftmaxBackward{channels_, l.logarithm, y_, dy_, dx()});
  }
  Gradient operator()(const layer::MaxPool& l) {
    const Id winners = forward<op::MaxPool>().winners;
    // The gradient of a ReLU below is taken before the pool's, on fewer values.
    const auto* below =
        input_ > 0 ? std::get_if<layer::Activate>(&draft_.graph.layers[input_ - 1].kind) : nullptr;
    const bool rectifies = below && below->activation.is_relu();
    const Id dy = rectifies ? rectify() : dy_;
    return {emit(op::MaxPoolBackward{l.window, channels_, winners, dy, dx()}).tensor, -1,
            rectifies};
  }
  Gradient operator()(const layer::AvgPool& l) {
    const double scale = 1 / static_cast<double>(l.window.taps());
    return emit(op::SpreadPool{l.window, channels_, scale, dy_, dx()});
  }
  Gradient operator()(const layer::Upsample& l) {
    return emit(op::SumPool{l.window, channels_, 1, dy_, dx()});
  }
  Gradient operator()(const layer::View&) const { return output_; }
  Gradient operator()(const layer::Permute& l) {
    Shape inverse(l.axes.size());
    for (Index i = 0; i < std::ssize(inverse); ++i) inverse[l.axes[i]] = i;
    return emit(op::Permute{draft_.graph.shapes[index_ + 1], inverse, dy_, dx()});
  }
  Gradient operator()(const layer::Add&) const { return {dy_}; }
  Gradient operator()(const layer::BatchNorm& l) {
    op::BatchNormBackward backward{forward<op::BatchNorm>(), 0, dy_, kNone, {}, {}};
    if (draft_.is(Purpose::Train) && backward.forward.from_batch) backward.momentum = l.momentum;
    if (draft_.needs_gradient[input_]) backward.dx = dx();
    if (draft_.learns(index_)) {
      backward.weight = draft_.sink(index_, 0);
      backward.bias = draft_.sink(index_, 1);
    }
    return emit(backward);
  }
  Gradient operator()(const layer::LayerNorm& l) {
    const Id weighted = draft_.rows_like(x_);
    const Gradient result =
        emit(op::LayerNormBackward{draft_.norm(index_, l.eps), dy_, dx(), weighted});
    if (draft_.learns(index_)) {
      sum_channels(weighted, 0);
      sum_channels(dy_, 1);
    }
    return result;
  }
  Gradient operator()(const layer::Dropout& l) {
    return draft_.training() ? emit(op::Dropout{l.rate, index_, dy_, dx()}) : output_;
  }
  Gradient operator()(const layer::Augment& l) {
    return draft_.training() ? emit(op::Augment{l.jitter, index_, true, dy_, dx()}) : output_;
  }
  Gradient operator()(const layer::Rescale& l) {
    return emit(op::Rescale{{l.scaling.scale, {}}, dy_, dx()});
  }

 private:
  Id dx() { return dx_ = draft_.rows_like(x_); }

  /// Returns dy, zeroed where y is not positive.
  Id rectify() {
    if (output_.rectified ||
        (output_.producer >= 0 && fold_mask(draft_.program.ops[output_.producer], y_)))
      return dy_;
    const Id rectified = draft_.rows_like(y_);
    draft_.emit(op::ActivateBackward{{}, y_, dy_, rectified});
    return rectified;
  }

  Gradient emit(Op operation) {
    const int producer = draft_.emit(std::move(operation));
    return {dx_, producer};
  }

  template <class Operation>
  const Operation& forward() const {
    return std::get<Operation>(draft_.program.ops[draft_.producers[index_ + 1]]);
  }

  void sum_channels(Id tensor, size_t parameter) {
    draft_.emit(
        op::ChannelSum{draft_.graph.channels(index_ + 1), tensor, draft_.sink(index_, parameter)});
  }

  Draft& draft_;
  int index_, input_;
  Gradient output_;
  Id x_, y_, dy_, dx_ = kNone;
  Index channels_;
};

Gradient sum(Draft& draft, Gradient a, Gradient b) {
  if (a.tensor == kNone) return b;
  const Id total = draft.rows_like(a.tensor);
  return {total, draft.emit(op::Add{a.tensor, b.tensor, total, {}})};
}

}  // namespace

Id write_backward(Draft& draft, Id output_gradient) {
  std::vector<Gradient> gradients(draft.values.size());
  gradients[draft.request.last] = {output_gradient};
  for (int i = draft.request.last - 1; i >= 0; --i) {
    if (gradients[i + 1].tensor == kNone || !draft.needs_gradient[i + 1]) continue;
    const Layer& layer = draft.graph.layers[i];
    const Gradient gradient = std::visit(BackwardWriter(draft, i, gradients[i + 1]), layer.kind);
    for (const int input : layer.inputs) {
      if (draft.needs_gradient[input]) gradients[input] = sum(draft, gradients[input], gradient);
    }
  }
  return gradients[0].tensor;
}

}  // namespace fastnn
