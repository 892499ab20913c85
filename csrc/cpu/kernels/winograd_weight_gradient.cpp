// The weight gradient by Winograd's algorithm. A unit of work is some input channels by one panel
// over a shard of the tiles: its sums stay in the cache as points, and become taps at the end.
#include "cpu/kernels/tiles.h"

namespace fastnn::cpu {
namespace {

class WinogradWeightGradient {
 public:
  WinogradWeightGradient(Builder& builder, const op::ConvWeightGradient& op, const Tiles& tiles)
      : op_(op),
        tiles_(tiles),
        panels_(builder.panels(op.convolution.weight())),
        count_(builder.rows() * tiles.per_image()),
        width_(panels_[0].stride),
        height_(round_up(even_piece(op.convolution.in_channels, 64), builder.tiling.lanes)),
        cuts_(ceil_div(op.convolution.in_channels, height_)),
        block_(within(builder.fitting(448) / (tiles.points() * (height_ + width_)), 16, 128)),
        input_stride_(point_stride(builder, block_ * height_)),
        output_stride_(point_stride(builder, block_ * width_)),
        sum_stride_(point_stride(builder, height_ * width_)),
        // Turning a shard's points into taps is dear, so there are fewer shards than usual.
        shards_(count_shards(count_, 3 * count_, panels_.size(), 2 * cuts_ * panels_.count())),
        partials_(builder.single(shards_ * panels_.size())),
        channels_(multiples(height_, 1)),
        tile_steps_(multiples(block_, height_)),
        pixel_steps_(multiples(WinogradMatrix::kMostPoints, op.convolution.in_channels)),
        full_rows_(multiples(height_, width_)),
        last_rows_(multiples(height_, panels_[panels_.count() - 1].stride)) {}

  void add_to(Builder& builder) const {
    builder.add({.name = "winograd-weights",
                 .scope = Scope::Batch,
                 .reads = {op_.x, op_.dy},
                 .writes = {partials_},
                 .cycles = tiles_.cycles(builder),
                 .scratch = tiles_.points() * (input_stride_ + output_stride_ + sum_stride_),
                 .pieces = shards_ * cuts_ * panels_.count()},
                *this);
    add_total(builder, partials_, shards_, panels_.size(), panels_.size(), op_.sink);
  }

  template <class T>
  void operator()(const Task<T>& task) const {
    const Index pieces = cuts_ * panels_.count();
    const Range mine = task.share.of(shards_ * pieces);
    for (Index i = mine.begin; i < mine.end; ++i) {
      const Index shard = i / pieces;
      const Unit unit{Share{shard, shards_}.of(count_),
                      piece_of(op_.convolution.in_channels, height_, i % cuts_),
                      panels_[i % pieces / cuts_]};
      const Patch<T> taps = tiles_.taps(task[partials_].data + shard * panels_.size(), unit.panel,
                                        unit.channels.begin);
      if (!sum_points(task, unit, taps)) sum_directly(task, unit, taps);
    }
  }

 private:
  struct Unit {
    Range tiles, channels;
    Panels::Panel panel;
  };

  const Index* rows_of(const Panels::Panel& panel) const {
    return (panel.stride == width_ ? full_rows_ : last_rows_).data();
  }

  /// Returns whether the gradient is finite.
  template <class T>
  bool sum_points(const Task<T>& task, const Unit& unit, const Patch<T>& taps) const {
    const WinogradRoutines<T>& transform = tiles_.routines(task);
    const Range tiles = unit.tiles, channels = unit.channels;
    const Panels::Panel& panel = unit.panel;
    const Index points = tiles_.points(), blocks = ceil_div(tiles.size(), block_);
    const Matrix<T> x = task[op_.x].from(0, channels.begin),
                    dy = task[op_.dy].from(0, panel.column);
    const Matrix<T> inputs{task.scratch, input_stride_};          // (point, tile, channel)
    const Matrix<T> outputs{inputs.row(points), output_stride_};  // (point, tile, column)
    const Matrix<T> sums{outputs.row(points), sum_stride_};       // (point, channel, column)
    const auto x_of = [&](Tile tile) { return tiles_.inputs(x, tile); };
    const auto dy_of = [&](Tile tile) { return tiles_.outputs<const T>(dy, tile); };
    for (Index b = 0; b < blocks; ++b) {
      const Range block = Share{b, blocks}.of(tiles),
                  later{block.end, lesser(block.end + block_, count_)};
      tiles_.each(block, [&](Index i, Tile tile) {
        transform.from_inputs(channels.size(), x_of(tile), inputs.from(0, i * height_));
        transform.from_outputs(panel.columns.size(), dy_of(tile),
                               outputs.from(0, i * panel.stride));
      });
      const Stretch<T> needed[] = {tiles_.stretch<T>(later, channels.size(), x_of),
                                   tiles_.stretch<T>(later, panel.columns.size(), dy_of)};
      for (Index point = 0; point < points; ++point) {
        task.simd.product({.rows = channels.size(),
                           .depth = block.size(),
                           .columns = panel.stride,
                           .a = inputs.row(point),
                           .a_rows = channels_.data(),
                           .a_steps = tile_steps_.data(),
                           .b = {outputs.row(point), panel.stride},
                           .c = sums.row(point),
                           .c_rows = rows_of(panel),
                           .accumulate = b > 0,
                           .next = needed[point % 2].part({point / 2, points / 2})});
      }
    }
    return transform.to_weights(channels.size() * panel.stride, sums, taps, {});
  }

  /// The transforms spread a value that is not finite over all taps. This does not.
  template <class T>
  void sum_directly(const Task<T>& task, const Unit& unit, const Patch<T>& taps) const {
    const Panels::Panel& panel = unit.panel;
    for (Index y = 0; y < taps.rows.end; ++y) {
      for (Index x = 0; x < taps.columns.end; ++x) {
        std::fill_n(taps.at(y, x), unit.channels.size() * panel.stride, T(0));
        tiles_.each(unit.tiles, [&](Index, Tile tile) {
          const Patch<const T> inputs =
              tiles_.inputs(task[op_.x].from(0, unit.channels.begin), tile);
          const Patch<T> dy = tiles_.outputs(task[op_.dy].from(0, panel.column), tile);
          const Range rows = overlap(dy.rows, inputs.rows, y),
                      columns = overlap(dy.columns, inputs.columns, x);
          for (Index row = rows.begin; row < rows.end && columns.size() > 0; ++row) {
            task.simd.product({.rows = unit.channels.size(),
                               .depth = columns.size(),
                               .columns = panel.columns.size(),
                               .a = inputs.at(y + row, x + columns.begin),
                               .a_rows = channels_.data(),
                               .a_steps = pixel_steps_.data(),
                               .b = {dy.at(row, columns.begin), dy.column_step},
                               .c = taps.at(y, x),
                               .c_rows = rows_of(panel),
                               .b_padded = false,
                               .accumulate = true});
          }
        });
      }
    }
  }

  op::ConvWeightGradient op_;
  Tiles tiles_;
  Panels panels_;
  Index count_;                  // of all tiles
  Index width_, height_, cuts_;  // a unit's columns and input channels, and units in a panel
  Index block_;                  // tiles that are multiplied at a time
  Index input_stride_, output_stride_, sum_stride_;
  Index shards_;
  Id partials_;
  std::vector<Index> channels_, tile_steps_, pixel_steps_, full_rows_, last_rows_;
};

}  // namespace

void add_winograd(Builder& builder, const op::ConvWeightGradient& op, const Tiles& tiles) {
  WinogradWeightGradient(builder, op, tiles).add_to(builder);
}

}  // namespace fastnn::cpu
