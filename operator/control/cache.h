// What the API server last said of all objects of one kind, by job. Any thread may read it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "operator/kube/reflector.h"
#include "operator/reconcile/objects.h"

namespace paceline::kube {

// `Object` has a `key`, a `uid`, and a static Decode().
template <typename Object>
class Cache final : private Reflector::Listener {
 public:
  using Objects = std::vector<std::shared_ptr<const Object>>;
  // Gets an object's last state, before it leaves the cache.
  using OnGone = std::function<void(const std::shared_ptr<const Object>&)>;

  Cache(Client& client, std::string path, const std::string& label_selector,
        std::function<void(const JobKey&)> on_change, OnGone on_gone = nullptr)
      : on_change_(std::move(on_change)),
        on_gone_(std::move(on_gone)),
        reflector_(client, std::move(path), label_selector, *this) {}

  Reflector& reflector() { return reflector_; }
  [[nodiscard]] const Reflector& reflector() const { return reflector_; }

  [[nodiscard]] Objects Of(const JobKey& key) const {
    const std::scoped_lock lock(mutex_);
    Objects objects;
    for (auto it = index_.lower_bound({key, ""}); it != index_.end() && it->first.first == key;
         ++it) {
      objects.push_back(it->second);
    }
    return objects;
  }

  [[nodiscard]] Objects All() const {
    const std::scoped_lock lock(mutex_);
    Objects objects;
    for (const auto& [place, object] : index_) objects.push_back(object);
    return objects;
  }

 private:
  using Index = std::map<std::pair<JobKey, std::string>, std::shared_ptr<const Object>>;

  static void Put(Object object, Index& index) {
    auto& entry = index[{object.key, object.uid}];
    entry = std::make_shared<const Object>(std::move(object));
  }

  void OnListBegin() override { listing_.clear(); }
  void OnListed(const Json& json) override { Put(Object::Decode(json), listing_); }

  void OnListEnd() override {
    std::unique_lock lock(mutex_);
    index_.swap(listing_);
    lock.unlock();
    for (const Index* index : {&listing_, &index_}) {
      for (const auto& [place, object] : *index) on_change_(object->key);
    }
    listing_.clear();
  }

  void OnEvent(const Json& json, bool deleted) override {
    Object object = Object::Decode(json);
    const JobKey key = object.key;
    if (deleted && on_gone_) on_gone_(std::make_shared<const Object>(object));
    std::unique_lock lock(mutex_);
    if (deleted) {
      index_.erase({key, object.uid});
    } else {
      Put(std::move(object), index_);
    }
    lock.unlock();
    on_change_(key);
  }

  std::function<void(const JobKey&)> on_change_;
  OnGone on_gone_;
  Reflector reflector_;
  Index listing_;

  mutable std::mutex mutex_;
  Index index_;  // Guarded by mutex_, except that the one thread that writes it may read it.
};

}  // namespace paceline::kube
