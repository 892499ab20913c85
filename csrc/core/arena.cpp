// Gives every tensor a place. Tensors whose lives do not overlap share memory.
#include <algorithm>
#include <new>

#include "core/schedule.h"

namespace fastnn {
namespace {

constexpr Index kLine = 64;
constexpr Index kMaxBytes = Index{1} << 46;

struct Tenant {
  Id id;
  Index first, last;  // when it lives, both included
  Index bytes = 0, offset = 0;
};

/// Largest first, each at the lowest free offset. Returns the bytes that all of them need.
size_t house(std::vector<Tenant> tenants, size_t base, std::vector<Placement>& placements) {
  std::ranges::stable_sort(tenants, std::greater{}, &Tenant::bytes);
  std::vector<Tenant> housed;  // by offset
  Index end = 0;
  for (Tenant tenant : tenants) {
    for (const Tenant& other : housed) {
      if (other.last < tenant.first || tenant.last < other.first) continue;
      if (tenant.offset + tenant.bytes <= other.offset) break;
      tenant.offset = greater(tenant.offset, other.offset + other.bytes);
    }
    housed.insert(std::ranges::upper_bound(housed, tenant.offset, {}, &Tenant::offset), tenant);
    placements[tenant.id].offset = base + tenant.offset;
    end = greater(end, tenant.offset + tenant.bytes);
  }
  return end;
}

struct Life {
  const Job* job = nullptr;  // the first that uses it
  bool shared = false;       // other jobs use it too
  Range stages, links;       // links count the kernels of all jobs in a row
};

std::vector<Life> trace_lives(const Schedule& schedule, const Program& program,
                              const std::vector<Needs>& kernels) {
  std::vector<Life> lives(program.tensors.size());
  Index link = 0;
  for (Index stage = 0; stage < std::ssize(schedule.stages); ++stage) {
    for (const Job& job : schedule.stages[stage].jobs) {
      for (const int index : job.kernels) {
        ++link;
        for_each_tensor(kernels[index], [&](Id id) {
          Life& life = lives[id];
          if (!life.job) life = {&job, false, {stage, stage}, {link, link}};
          life.shared |= life.job != &job;
          life.stages.end = stage;
          life.links.end = link;
        });
      }
    }
  }
  // What follows a pause may run many times over what came before it.
  const auto pause = static_cast<Index>(schedule.segment_ends.front());
  for (Life& life : lives) {
    if (life.stages.begin < pause && life.stages.end >= pause) {
      life.stages.end = std::ssize(schedule.stages);
    }
  }
  return lives;
}

}  // namespace

void lay_out_arena(Schedule& schedule, const Program& program, const std::vector<Needs>& kernels) {
  const auto bytes_of = [&](Index rows, Index elements) {
    if (elements > kMaxBytes / rows / size_of(program.dtype)) throw std::bad_alloc();
    return round_up(rows * elements * size_of(program.dtype), kLine);
  };
  const std::vector<Life> lives = trace_lives(schedule, program, kernels);
  schedule.placements.resize(lives.size());

  std::vector<Tenant> shared, local, kept;
  for (Id id = 0; id < std::ssize(lives); ++id) {
    const Tensor& tensor = program.tensors[id];
    const auto& [job, is_shared, stages, links] = lives[id];
    if (!job) continue;
    if (tensor.home == Home::Rows && job->slice_rows > 0 && !is_shared) {
      schedule.placements[id].local = true;
      local.push_back({id, links.begin, links.end, bytes_of(job->slice_rows, tensor.stride)});
    } else if (tensor.home == Home::Rows) {
      shared.push_back({id, stages.begin, stages.end, bytes_of(program.rows, tensor.stride)});
    } else if (tensor.home == Home::Single) {
      shared.push_back({id, stages.begin, stages.end, bytes_of(1, tensor.size)});
    } else if (tensor.home == Home::Kept) {
      kept.push_back({id, 0, 0, bytes_of(1, tensor.size)});
    } else {
      schedule.placements[id].offset = tensor.offset * size_of(program.dtype);
    }
  }

  Index scratch = 0;
  for (const Needs& kernel : kernels) scratch = greater(scratch, bytes_of(1, kernel.scratch));
  // Parts start on their own pages, out of reach of a neighbour's prefetcher.
  constexpr Index kPage = 4096;
  const auto pages = [](size_t bytes) { return round_up(static_cast<Index>(bytes), kPage); };
  schedule.shared_bytes = pages(house(shared, 0, schedule.placements));
  schedule.thread_bytes = pages(scratch + house(local, scratch, schedule.placements));
  schedule.kept_bytes = house(kept, 0, schedule.placements);
}

}  // namespace fastnn
