#include "core/fork.h"

#include <pthread.h>

namespace fastnn {
namespace {

unsigned generation = 0;  // written only in a new child, while it has one thread
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

unsigned fork_generation() { return generation; }

}  // namespace fastnn
