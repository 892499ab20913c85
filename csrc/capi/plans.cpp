// A plan is a model of one layer, with one context.
#include "capi/context.h"
#include "capi/layer_spec.h"

using namespace fastnn;
using namespace fastnn::capi;

struct fastnn_plan {
  std::shared_ptr<Model> model;
  Context context;
};

namespace {

void set_weights(fastnn_plan& plan, const void* weight, const void* bias) {
  const Graph& graph = plan.model->graph;
  require(!graph.parameters.empty(), "a pooling plan has no weights");
  require(graph.parameters.size() == 2 || !bias, "the plan was made without a bias");
  std::vector<Operand> arrays;
  for (const Parameter& parameter : graph.parameters) {
    arrays.emplace_back(arrays.empty() ? "weight" : "bias", arrays.empty() ? weight : bias,
                        size_of(graph.dtype), 1, parameter.matrices.size());
  }
  const Context::Turn turn(plan.context);
  for (size_t i = 0; i < arrays.size(); ++i) plan.model->set(i, arrays[i].data);
}

fastnn_plan* make_plan(const LayerSpec& spec, fastnn_dtype dtype, const void* weight,
                       const void* bias, const fastnn_plan_config& config) {
  std::vector nodes{spec.node()};
  if (config.relu) nodes.push_back({"ReLU", "", {1}, {}});
  const OnDevice on(config.options);
  const auto model = std::make_shared<Model>(Graph(nodes, spec.input_shape(), float_dtype(dtype)),
                                             config.options.device, on.backend);
  std::unique_ptr<fastnn_plan> plan(new fastnn_plan{model,
                                                    {model,
                                                     {.x_dtype = dtype,
                                                      .y_dtype = dtype,
                                                      .rows = config.rows,
                                                      .ldx = config.ldx,
                                                      .ldy = config.ldy,
                                                      .jacobian = false,
                                                      .threads = config.options.threads,
                                                      .stream = config.options.stream}}});
  if (!model->graph.parameters.empty()) set_weights(*plan, weight, bias);
  return plan.release();
}

}  // namespace

fastnn_status fastnn_plan_dense(fastnn_dtype dtype, int64_t inputs, int64_t outputs,
                                const void* weight, const void* bias,
                                const fastnn_plan_config* config, fastnn_plan** plan) {
  return create(__func__, plan, [&] {
    return make_plan(LayerSpec::dense(inputs, outputs, bias), dtype, weight, bias,
                     or_defaults(config));
  });
}

fastnn_status fastnn_plan_conv(fastnn_dtype dtype, const fastnn_conv_shape* shape,
                               const void* weight, const void* bias,
                               const fastnn_plan_config* config, fastnn_plan** plan) {
  return create(__func__, plan, [&] {
    return make_plan(LayerSpec::conv(shape, bias), dtype, weight, bias, or_defaults(config));
  });
}

fastnn_status fastnn_plan_pool(fastnn_dtype dtype, const fastnn_pool_shape* shape,
                               const fastnn_plan_config* config, fastnn_plan** plan) {
  return create(__func__, plan, [&] {
    return make_plan(LayerSpec::pool(shape), dtype, nullptr, nullptr, or_defaults(config));
  });
}

fastnn_status fastnn_plan_set_weights(fastnn_plan* plan, const void* weight, const void* bias) {
  return guarded(__func__, [&] { set_weights(given("plan", plan), weight, bias); });
}

fastnn_status fastnn_plan_run(fastnn_plan* plan, int64_t rows, const void* x, void* y) {
  return guarded(__func__, [&] { given("plan", plan).context.predict(rows, x, y); });
}

void fastnn_plan_free(fastnn_plan* plan) { delete plan; }
