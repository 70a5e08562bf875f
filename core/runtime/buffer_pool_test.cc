#include "core/runtime/buffer_pool.h"

#include <gtest/gtest.h>

#include "core/testing/heap.h"

namespace paceline {
namespace {

TEST(BufferPool, KeepsABufferForAsLongAsItIsLent) {
  Heap env;
  BufferPool pool(env, Sharing::kPrivate);
  const Slice lent = pool.Lend(64);
  for (int step = 0; step < 100; ++step) pool.Trim();
  EXPECT_TRUE(pool.Owns(lent));
}

}  // namespace
}  // namespace paceline
