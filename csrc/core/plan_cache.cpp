#include "core/plan_cache.h"

#include <algorithm>

namespace fastnn {
namespace {

constexpr size_t kMostPlans = 32;
constexpr size_t kMostPlanBytes = size_t{256} << 20;  // beside the latest plan
constexpr size_t kMostArenaBytes = size_t{1} << 30;

/// Moves what lies past the limits from the end of `list` into the list returned.
template <class Item, class Bytes>
std::list<Item> overflow(std::list<Item>& list, size_t spared, size_t limit,
                         const Bytes& bytes_of) {
  size_t count = 0, bytes = 0;
  const auto first = std::ranges::find_if(list, [&](const Item& item) {
    if (++count > spared) bytes += bytes_of(item);
    return count > kMostPlans || bytes > limit;
  });
  std::list<Item> rest;
  rest.splice(rest.end(), list, first, list.end());
  return rest;
}

}  // namespace

std::vector<Range> place_parameters(const Graph& graph, Backend& backend) {
  std::vector<Range> places;
  for (const Parameter& parameter : graph.parameters) {
    const Index begin = places.empty() ? 0 : round_up(places.back().end, 64 / size_of(graph.dtype));
    places.push_back({begin, begin + backend.packed_size(parameter.matrices, graph.dtype)});
  }
  return places;
}

PlanCache::Lease::Lease(PlanCache& cache, Backend& backend, const Graph& graph,
                        const std::vector<Range>& places, const Request& request)
    : cache_(cache) {
  {
    Shelves& shelves = cache.shelves_.get();
    const std::scoped_lock lock(shelves.mutex);
    const auto found = std::ranges::find(shelves.plans, request, &Entry::request);
    if (found != shelves.plans.end()) plan_.splice(plan_.end(), shelves.plans, found);
    if (!shelves.arenas.empty())
      arena_.splice(arena_.end(), shelves.arenas, shelves.arenas.begin());
  }
  if (plan_.empty()) {
    plan_.push_back({request, backend.plan(compile(graph, places, request), request.threads)});
  }
  const size_t bytes = plan_.front().plan->arena_bytes();
  if (arena_.empty() || arena_.front().bytes < bytes) {
    arena_.clear();
    arena_.push_back(backend.allocate(bytes));
  }
}

PlanCache::Lease::~Lease() {
  Shelves& shelves = cache_.shelves_.get();
  const std::scoped_lock lock(shelves.mutex);
  shelves.plans.splice(shelves.plans.begin(), plan_);
  shelves.arenas.splice(shelves.arenas.begin(), arena_);
  // The members are freed after the lock is released.
  plan_ =
      overflow(shelves.plans, 1, kMostPlanBytes, [](const Entry& e) { return e.plan->bytes(); });
  arena_ = overflow(shelves.arenas, 0, kMostArenaBytes, [](const Buffer& b) { return b.bytes; });
}

}  // namespace fastnn
