// Plans and arenas, lent to one call at a time so that concurrent calls share no scratch memory.
#pragma once

#include <list>
#include <mutex>

#include "core/backend.h"
#include "core/compile.h"
#include "core/fork.h"

namespace fastnn {

/// Each parameter's packed elements in a flat buffer, starting on cache lines.
std::vector<Range> place_parameters(const Graph& graph, Backend& backend);

class PlanCache {
  struct Entry {
    Request request;
    std::unique_ptr<Plan> plan;
  };
  struct Shelves {
    std::mutex mutex;
    std::list<Entry> plans;  // the most recently used first
    std::list<Buffer> arenas;
  };

 public:
  /// A plan and an arena for it, which return to the cache when the lease ends.
  class Lease {
   public:
    Lease(PlanCache& cache, Backend& backend, const Graph& graph, const std::vector<Range>& places,
          const Request& request);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Index run(Run& run) const {
      run.arena = arena_.front().data();
      return plan_.front().plan->run(run);
    }

   private:
    PlanCache& cache_;
    // Lists of one, so that moving on and off the shelves allocates nothing.
    std::list<Entry> plan_;
    std::list<Buffer> arena_;
  };

 private:
  PerProcess<Shelves> shelves_;
};

}  // namespace fastnn
