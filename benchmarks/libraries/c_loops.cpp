// Each function makes one call of the C API `calls` times, so that no Python is in the timing.
// All are float32, contiguous and on all threads, as the same calls from Python are.
#include <fastnn.h>

namespace {

constexpr fastnn_options kOptions{FASTNN_CPU, FASTNN_ALL_THREADS, nullptr};

template <class Call>
fastnn_status repeat(int64_t calls, const Call& call) {
  fastnn_status status = FASTNN_OK;
  while (calls-- > 0 && status == FASTNN_OK) status = call();
  return status;
}

}  // namespace

extern "C" {

fastnn_status matmul(int64_t calls, int64_t m, int64_t k, int64_t n, float* a, float* b, float* c) {
  return repeat(calls, [&] {
    return fastnn_matmul(FASTNN_FLOAT32, FASTNN_AS_IS, FASTNN_AS_IS, m, n, k, a, 0, b, 0, c, 0,
                         &kOptions);
  });
}

fastnn_status relu(int64_t calls, int64_t size, float* x, float* y) {
  return repeat(calls, [&] { return fastnn_relu(FASTNN_FLOAT32, 1, size, x, 0, y, 0, &kOptions); });
}

fastnn_status conv(int64_t calls, fastnn_conv_shape* shape, int64_t rows, float* x, float* weight,
                   float* bias, float* y) {
  return repeat(calls, [&] {
    return fastnn_conv(FASTNN_FLOAT32, shape, rows, x, 0, weight, bias, y, 0, &kOptions);
  });
}

fastnn_status conv_backward(int64_t calls, fastnn_conv_shape* shape, int64_t rows, float* dy,
                            float* x, float* weight, float* dx, float* dweight, float* dbias) {
  return repeat(calls, [&] {
    return fastnn_conv_backward(FASTNN_FLOAT32, shape, rows, dy, 0, x, 0, weight, dx, 0, dweight,
                                dbias, &kOptions);
  });
}

/// With a context of the defaults: one row, on one thread.
fastnn_status predict(int64_t calls, fastnn_context* context, float* x, float* y) {
  return repeat(calls, [&] { return fastnn_predict(context, 1, x, y); });
}
}
