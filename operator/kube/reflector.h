// Follows all objects of one kind: lists them in pages, then watches from that version on.
//
// A watch that ends or breaks is taken up where it was. Only when the server no longer has that
// version is everything listed again.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>

#include "operator/kube/client.h"

namespace paceline::kube {

class Reflector {
 public:
  // Its methods are called on the thread of Run().
  class Listener {
   public:
    virtual ~Listener() = default;
    // A listing may be begun again without an end. It replaces all that was known.
    virtual void OnListBegin() = 0;
    virtual void OnListed(const Json& object) = 0;
    virtual void OnListEnd() = 0;
    virtual void OnEvent(const Json& object, bool deleted) = 0;
  };

  Reflector(Client& client, std::string path, const std::string& label_selector,
            Listener& listener);

  void Run(const std::stop_token& stop);

  // Any thread may call these two.
  [[nodiscard]] bool listed() const;
  // Waits for the listener to have heard of the write that returned `object`, or of a later one.
  [[nodiscard]] bool AwaitWrite(const Json& object, Duration timeout,
                                const std::stop_token& stop) const;

 private:
  absl::Status List();
  absl::Status Watch();
  void Reach(const Json& object);

  Client& client_;
  std::string path_;
  std::string query_;
  Listener& listener_;
  std::string version_;  // To watch from. Empty if a listing is due.
  int page_size_ = 100;

  mutable std::mutex mutex_;
  mutable std::condition_variable_any advanced_;
  std::optional<uint64_t> reached_;  // Guarded by mutex_.
};

}  // namespace paceline::kube
