// State that survives fork(), which copies locks but not the threads that hold them.
#pragma once

#include <atomic>
#include <memory>

namespace fastnn {

/// Changes in a child process.
unsigned fork_generation();

/// A T that a forked child finds new. The parent's is abandoned, as it may be locked or half-built.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (current_.load()->generation == fork_generation()) delete current_.load();
  }

  T& get() {
    Slot* slot = current_.load(std::memory_order_acquire);
    if (slot->generation == fork_generation()) return slot->value;
    auto fresh = std::make_unique<Slot>();
    if (current_.compare_exchange_strong(slot, fresh.get())) slot = fresh.release();
    return slot->value;
  }

 private:
  struct Slot {
    unsigned generation = fork_generation();
    T value;
  };
  std::atomic<Slot*> current_ = new Slot;
};

}  // namespace fastnn
