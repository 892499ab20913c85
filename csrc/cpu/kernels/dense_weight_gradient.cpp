// A dense layer's weight gradient, x' dy, on the tile unless an operand has enough zeros.
#include "cpu/kernels/marked_weight_gradient.h"

namespace fastnn::cpu {
namespace {

constexpr Index kUnitRows = 6, kBlockRows = 2 * kTileRows;

class DenseWeightGradient {
 public:
  DenseWeightGradient(Builder& builder, const op::ConvWeightGradient& op)
      : op_(op),
        panels_(builder.panels(op.convolution.weight())),
        uncached_(builder.rows() * panels_.depth() > builder.fitting(1024)),
        height_(lesser(panels_.depth(), kBlockRows)),
        blocks_(ceil_div(panels_.depth(), height_)),
        shards_(builder, op, panels_.size(), panels_.count() * blocks_),
        marked_(builder, op, shards_),
        inputs_(builder.table(multiples(height_, 1))),
        samples_(shards_.samples(builder, op.x)),
        full_rows_(builder.table(multiples(height_, builder.tiling.panel))),
        last_rows_(builder.table(multiples(height_, panels_[panels_.count() - 1].stride))) {}

  void add_to(Builder& builder) const {
    Needs needs{.name = shards_.updates() ? "dense-update" : "dense-weights",
                .cycles = builder.product_cycles(1, panels_) +
                          builder.pass_cycles(panels_.size(), shards_.updates() ? 10 : 0),
                .scratch = height_ * builder.tiling.panel};
    marked_.add_needs(builder, needs);
    shards_.add(builder, needs, *this);
  }

  template <class T>
  void operator()(const Task<T>& task, const Shard& shard) const {
    if (marked_.try_run(task, shard)) return;
    for (Index piece = shard.pieces.begin; piece < shard.pieces.end; ++piece) {
      run_tiles(task, shard, panels_[piece / blocks_],
                piece_of(panels_.depth(), height_, piece % blocks_));
    }
  }

 private:
  template <class T>
  void run_tiles(const Task<T>& task, const Shard& shard, const Panels::Panel& panel,
                 Range k) const {
    const Matrix<T> x = task[op_.x].from(shard.rows.begin);
    const Index offset = panel.row_offset(k.begin), count = k.size() * panel.stride;
    // Each tile hides the fetching of a line of the next block's x, or of what the update needs.
    std::array<Upcoming<T>, kBlockRows / kUnitRows> needed{};
    for (Index i = 0; i < 3 && uncached_; ++i) {
      const Index later = k.end % panels_.depth() + i * Upcoming<T>::kLine;
      needed[i] = {x.data + later, shard.rows.size() * x.stride, x.stride};
      if (const T* state = task.state(op_.sink.weights, offset)[i]) needed[3 + i] = {state, count};
    }
    // A tile that stores into the destination hides its own wait.
    T* const contested = shards_.updates() ? shards_.contested(task, shard) : nullptr;
    const Index at_once = uncached_ || contested ? kUnitRows : height_;
    const auto& c_rows = panel.stride == task.simd.panel ? full_rows_ : last_rows_;
    shards_.put(task, shard, offset, count, [&](T* gradient) {
      if (panel.columns.size() < panel.stride) std::fill_n(gradient, count, T(0));
      for (Index m = 0; m < k.size(); m += at_once) {
        const Index rows = lesser(at_once, k.size() - m);
        for (Index i = 0; contested && i < rows * panel.stride; i += Upcoming<T>::kLine)
          claim(contested + offset + m * panel.stride + i);
        multiply(task.simd, {.rows = rows,
                             .depth = shard.rows.size(),
                             .columns = panel.columns.size(),
                             .a = x.data + k.begin + m,
                             .a_rows = inputs_.data(),
                             .a_steps = samples_.data(),
                             .b = task[op_.dy].from(shard.rows.begin, panel.column),
                             .c = gradient + m * panel.stride,
                             .c_rows = c_rows.data(),
                             .b_padded = false,
                             .next = needed[m / kUnitRows]});
      }
    });
  }

  op::ConvWeightGradient op_;
  Panels panels_;
  bool uncached_;
  Index height_, blocks_;  // the inputs in a piece, and the pieces in a panel
  Shards shards_;
  MarkedWeightGradient marked_;
  std::vector<Index> inputs_, samples_, full_rows_, last_rows_;
};

}  // namespace

void add_dense(Builder& builder, const op::ConvWeightGradient& op) {
  DenseWeightGradient(builder, op).add_to(builder);
}

}  // namespace fastnn::cpu
