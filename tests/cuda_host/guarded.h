// Memory that starts as NaN and ends at a page that may not be touched.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace stand_in {

constexpr std::byte kPoison{0xff};

class Guarded {
 public:
  /// The start keeps the 16-byte alignment that kernels may count on, and no more.
  explicit Guarded(size_t bytes) : bytes_(bytes) {
    const size_t page = getpagesize(), used = (bytes + 15) / 16 * 16;
    const size_t inner = (used + page - 1) / page * page;
    mapped_ = inner + 2 * page;
    void* const memory = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    base_ = static_cast<std::byte*>(memory);
    first_ = base_ + page;
    last_ = first_ + inner;
    data_ = last_ - used;
    mprotect(first_, inner, PROT_READ | PROT_WRITE);
    std::fill(first_, last_, kPoison);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(base_, mapped_); }

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }

  /// Whether the slack on both sides is as it was.
  bool intact() const {
    const auto poisoned = [](std::byte b) { return b == kPoison; };
    return std::all_of(first_, data_, poisoned) && std::all_of(data_ + bytes_, last_, poisoned);
  }

 private:
  size_t bytes_, mapped_;
  std::byte *base_, *first_, *data_, *last_;
};

}  // namespace stand_in
