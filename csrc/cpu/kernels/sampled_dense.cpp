// A dense layer's input gradient under a ReLU: a dot product for each unit that was active. It
// reads the weights as they are packed, so they need no transposed copy.
#include "cpu/kernels/marked.h"

namespace fastnn::cpu {
namespace {

constexpr Index kBlockRows = 256;

class SampledDense {
 public:
  SampledDense(const Builder& builder, const op::ConvTranspose& op)
      : op_(op),
        panels_(builder.panels(op.convolution.weight())),
        groups_(panels_, {0, panels_.count()}, builder.tiling),
        units_(even_piece(panels_.depth(), kMarkedTerms)) {}

  Needs needs(const Builder& builder) const {
    const auto [least_rows, heavy] = dense_slicing(builder, op_.convolution.weight());
    return {.name = "sampled-dense",
            .reads = {op_.x, op_.weight, op_.finish.mask},
            .writes = {op_.y},
            .cycles = builder.product_cycles(1, panels_),
            .least_rows = least_rows,
            .most_tasks = 2,
            .heavy = heavy};
  }

  template <class T>
  void operator()(const Task<T>& task) const {
    for_each_rectangle(ceil_div(panels_.depth(), units_), task.rows, task.share,
                       [&](Range blocks, Range rows) {
      const Index height = even_piece(rows.size(), kBlockRows);
      for (Index m = rows.begin; m < rows.end; m += height) {
        for (Index i = blocks.begin; i < blocks.end; ++i)
          run(task, {m, lesser(rows.end, m + height)}, i);
      }
    });
  }

 private:
  template <class T>
  void run(const Task<T>& task, Range rows, Index block) const {
    const T* const packed = task[op_.weight].data;
    const Range units = piece_of(panels_.depth(), units_, block);
    const Extent extent{rows.size(), units.size()};
    Marks marks[kBlockRows];  // the mask is a ReLU's output, so its nonzeros are the active units
    task.simd.mark_rows(extent, task[op_.finish.mask].from(rows.begin, units.begin), marks);
    const Matrix<T> dx = task[op_.y].from(rows.begin, units.begin);
    task.simd.copy(extent, {}, dx, {});
    for (Index i = 0; i < groups_.count(); ++i) {
      task.simd.sampled_product(
          {.rows = rows.size(),
           .marks = marks,
           .a = task[op_.x].from(rows.begin, panels_[groups_[i].begin].column),
           .b = columns_of(panels_, groups_[i], packed).from(units.begin),
           .c = dx});
    }
  }

  op::ConvTranspose op_;
  Panels panels_;
  Groups groups_;
  Index units_;  // inputs of the layer in one product
};

/// Whether a gradient has just passed a ReLU.
bool is_rectified(const Program& program, Id gradient) {
  return std::ranges::any_of(program.ops, [gradient](const Op& any) {
    return std::visit([gradient]<class Operation>(const Operation& op) {
      if constexpr (std::is_same_v<Operation, op::ActivateBackward>)
        return op.dx == gradient && op.activation.is_relu();
      if constexpr (requires { op.finish; }) return op.y == gradient && op.finish.mask != kNone;
      return false;
    }, any);
  });
}

}  // namespace

bool is_sampled(const Builder& builder, const op::ConvTranspose& op) {
  // Each dot product ends in a sum over lanes. Weights that never change are transposed only once.
  constexpr Index kLeastVectors = 7, kManyRows = 128;
  const Index outputs = op.convolution.out_channels;
  if (!op.convolution.dense() || op.finish.mask == kNone || builder.program.steady_weights ||
      outputs < kLeastVectors * builder.tiling.lanes || outputs > kShortDepth) {
    return false;
  }
  // Passing over the zeros of dy instead gains a little more, which pays for the transposed weights
  // if there are many rows.
  return builder.rows() <= kManyRows || !is_rectified(builder.program, op.x);
}

void add_sampled_dense(Builder& builder, const op::ConvTranspose& op) {
  const SampledDense kernel(builder, op);
  builder.add(kernel.needs(builder), kernel);
}

}  // namespace fastnn::cpu
