// Pooling, with a thread for each result. A gradient collects from the windows over its cell.
#include "cuda/kernels/lower.h"

namespace fastnn::cuda {
namespace {

/// An Axis of a pooling, in 32 bits.
struct Slide {
  int in, out, kernel, before;
  Divisor stride;

  explicit Slide(const Axis& axis)
      : in(narrow(axis.in)),
        out(narrow(axis.out)),
        kernel(narrow(axis.kernel)),
        before(narrow(axis.before)),
        stride(lesser(axis.stride, narrow(axis.in + axis.before + axis.kernel))) {}

  struct Span {
    int begin, end;
  };

  __device__ int start(int output) const { return output * stride.value() - before; }
  __device__ Span inputs_of(int output) const {
    const int first = start(output);
    return {first < 0 ? 0 : first, Least{}(first + kernel, in)};
  }
  __device__ Span outputs_over(int input) const {
    const int padded = input + before;
    return {padded < kernel ? 0 : stride.divide(padded - kernel).quotient + 1,
            Least{}(stride.divide(padded).quotient + 1, out)};
  }
};

/// Leads from a cell on one side of a pooling to those on the other side that share a window.
template <bool kFromOutput>
struct Neighbours {
  Slide height, width;
  Divisor channels, across;
  int size;  // of a row on the first side

  Neighbours(const Window& window, Index channels)
      : height(window.height),
        width(window.width),
        channels(channels),
        across(kFromOutput ? width.out : width.in),
        size(narrow((kFromOutput ? window.out_pixels() : window.in_pixels()) * channels)) {
    narrow(greater(window.taps(), greater(window.in_pixels(), window.out_pixels()) * channels));
  }

  /// Calls body(column on the other side, tap), line by line.
  template <class Body>
  __device__ void each(int column, const Body& body) const {
    const auto [pixel, channel] = channels.divide(column);
    const auto [y, x] = across.divide(pixel);
    const Slide::Span rows = kFromOutput ? height.inputs_of(y) : height.outputs_over(y);
    const Slide::Span cells = kFromOutput ? width.inputs_of(x) : width.outputs_over(x);
    for (int i = rows.begin; i < rows.end; ++i) {
      for (int j = cells.begin; j < cells.end; ++j) {
        const int down = kFromOutput ? i - height.start(y) : y - height.start(i);
        const int right = kFromOutput ? j - width.start(x) : x - width.start(j);
        body((i * (kFromOutput ? width.in : width.out) + j) * channels.value() + channel,
             down * width.kernel + right);
      }
    }
  }
};

/// The first of equal maxima wins, and NaN beats everything.
template <class T>
struct MaxPool {
  Neighbours<true> inputs;
  Matrix<T> x, y, winners;

  __device__ void operator()(Team team) const {
    team.each(inputs.size, [&](int row, int column) {
      T best = 0;
      int winner = -1;
      inputs.each(column, [&](int cell, int tap) {
        const T value = x.row(row)[cell];
        if (winner < 0 || value > best || std::isnan(value)) best = value, winner = tap;
      });
      y.row(row)[column] = best;
      if (winners.data) winners.row(row)[column] = static_cast<T>(winner);
    });
  }
};

template <class T>
struct MaxPoolBackward {
  Neighbours<false> outputs;
  Matrix<T> dy, winners, dx;

  __device__ void operator()(Team team) const {
    team.each(outputs.size, [&](int row, int column) {
      T sum = 0;
      outputs.each(column, [&](int cell, int tap) {
        if (winners.row(row)[cell] == static_cast<T>(tap)) sum += dy.row(row)[cell];
      });
      dx.row(row)[column] = sum;
    });
  }
};

template <class T, bool kFromOutput>
struct SumPool {
  Neighbours<kFromOutput> cells;
  double scale;
  Matrix<T> x, y;

  __device__ void operator()(Team team) const {
    team.each(cells.size, [&](int row, int column) {
      double sum = 0;
      cells.each(column, [&](int cell, int) { sum += x.row(row)[cell]; });
      y.row(row)[column] = static_cast<T>(sum * scale);
    });
  }
};

template <bool kFromOutput, class Operation>
void add_sums(Builder& builder, const char* name, const Operation& op) {
  const Neighbours<kFromOutput> cells(op.window, op.channels);
  builder.add_rows(name, {op.x, op.y}, cells.size, [=]<class T>(const Frame<T>& f) {
    return SumPool<T, kFromOutput>{cells, op.scale, f[op.x], f[op.y]};
  });
}

}  // namespace

void lower(Builder& builder, const op::MaxPool& op) {
  const Neighbours<true> inputs(op.window, op.channels);
  builder.add_rows("max-pool", {op.x, op.y, op.winners}, inputs.size,
                   [=]<class T>(const Frame<T>& f) {
    return MaxPool<T>{inputs, f[op.x], f[op.y], f[op.winners]};
  });
}

void lower(Builder& builder, const op::MaxPoolBackward& op) {
  const Neighbours<false> outputs(op.window, op.channels);
  builder.add_rows("max-pool-backward", {op.dy, op.winners, op.dx}, outputs.size,
                   [=]<class T>(const Frame<T>& f) {
    return MaxPoolBackward<T>{outputs, f[op.dy], f[op.winners], f[op.dx]};
  });
}

void lower(Builder& builder, const op::SumPool& op) { add_sums<true>(builder, "sum-pool", op); }

void lower(Builder& builder, const op::SpreadPool& op) {
  add_sums<false>(builder, "spread-pool", op);
}

}  // namespace fastnn::cuda
