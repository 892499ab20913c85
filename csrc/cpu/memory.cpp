#include "cpu/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

namespace fastnn::cpu {

Buffer allocate(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (bytes < kHugePage / 8) {
    constexpr std::align_val_t kLine{64};
    void* memory = std::memset(operator new(bytes, kLine), 0, bytes);
    return {{static_cast<std::byte*>(memory), [](void* p) { operator delete(p, kLine); }}, bytes};
  }
  // Besides sparing the TLB, huge pages spread a buffer evenly over the sets of the L2 cache.
  size_t mapped = (bytes / kHugePage + 2) * kHugePage;
  void* const start =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  const auto unmap = [start, mapped](void*) { munmap(start, mapped); };
#ifdef MADV_HUGEPAGE
  madvise(start, mapped, MADV_HUGEPAGE);
#endif
  void* aligned = start;
  return {{static_cast<std::byte*>(std::align(kHugePage, bytes, aligned, mapped)), unmap}, bytes};
}

}  // namespace fastnn::cpu
