#include <algorithm>
#include <utility>

#include "cuda/builder.h"

namespace fastnn::cuda {

Builder::Builder(Program given, Device& device) : program(std::move(given)), device(device) {
  // Weights lie in the public layout, so an operator's need no packing.
  for (const Op& op : program.ops) {
    if (const auto* pack = std::get_if<op::Pack>(&op)) {
      program.tensors[pack->packed] = program.tensors[pack->plain];
    } else if (const auto* unpack = std::get_if<op::Unpack>(&op)) {
      program.tensors[unpack->packed] = program.tensors[unpack->plain];
    }
  }
}

const double* Builder::constants(const std::vector<double>& values) {
  if (values.empty()) return nullptr;
  const Buffer& table = tables.emplace_back(device.allocate(values.size() * sizeof(double)));
  device.copy(table.data(), values.data(), table.bytes);
  return reinterpret_cast<const double*>(table.data());
}

bool Builder::are_narrow(const std::vector<Id>& tensors) const {
  return std::ranges::none_of(tensors, [&](Id id) {
    return id != kNone && program.tensors[id].home != Home::Single && size(id) > kMostChainedWidth;
  });
}

void Builder::Bundle::add(const std::string& name, const std::vector<Id>& uses,
                          std::function<Member(const Batch&)> member) {
  needs.name += " " + name;
  needs.reads.insert(needs.reads.end(), uses.begin(), uses.end());
  members.push_back(std::move(member));
}

std::vector<Member> Builder::Bundle::bind(const Batch& batch) const {
  std::vector<Member> bound;
  bound.reserve(members.size());
  for (const auto& member : members) bound.push_back(member(batch));
  return bound;
}

void Builder::end_chain() {
  if (chain_.members.empty()) return;
  const Bundle chain = std::exchange(chain_, {});
  launches.push_back({{.name = "chain:" + chain.needs.name, .reads = chain.needs.reads},
                      [chain](const Batch& batch) {
    launch_chain(batch.program.dtype, chain.bind(batch), batch.rows, batch.stream);
  }});
}

void Builder::end_jobs() {
  end_chain();
  for (const Bundle& jobs : std::exchange(jobs_, {})) {
    launches.push_back({{.name = "jobs:" + jobs.needs.name, .reads = jobs.needs.reads},
                        [jobs](const Batch& batch) {
      launch_jobs(batch.program.dtype, jobs.bind(batch), batch.stream);
    }});
  }
}

void Builder::end_segment() {
  end_jobs();
  segment_ends.push_back(launches.size());
}

}  // namespace fastnn::cuda
