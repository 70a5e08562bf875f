#include "core/state/optimizer_site.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "core/testing/heap.h"

namespace paceline {
namespace {

// Two trainers of a resident model have a step's sum, and then the first is restarted.
class OnDevicesTest : public testing::Test {
 protected:
  OnDevicesTest() {
    for (const size_t trainer : {kRestarted, kSurvivor}) {
      site_->Watch(trainer, LinkId{trainer + 1});
      Do(trainer, pb::Task::KIND_LOAD);
    }
    Update();
    for (const size_t trainer : {kRestarted, kSurvivor}) Do(trainer, pb::Task::KIND_APPLY);
    site_->SetPrepared(true);
    site_->Watch(kRestarted, LinkId{9});
  }

  static pb::Plan Plan() {
    pb::Plan plan;
    plan.mutable_declaration()->set_resident(true);
    plan.mutable_declaration()->add_groups()->set_algorithm(pb::Hyperparameters::ALGORITHM_OWN);
    plan.mutable_spec()->mutable_workers()->set_trainers(2);
    return plan;
  }

  void Update() {
    if (site_->complete()) site_->SetPrepared(true);
    pb::Task task;
    task.set_kind(pb::Task::KIND_APPLY);
    site_->Apply(task);
    site_->SetPrepared(false);
  }

  // Returns the task's payload.
  std::string Take(size_t trainer, pb::Task::Kind kind) {
    const OptimizerTask task = site_->TakeTask(trainer).value_or(OptimizerTask());
    EXPECT_EQ(task.task.kind(), kind);
    return std::string(task.payload.text());
  }
  void Do(size_t trainer, pb::Task::Kind kind, std::string_view saved = "") {
    Take(trainer, kind);
    site_->OnTaskDone(trainer, HeapCopy(saved));
  }

  void ExpectTheNewStateToBeLoaded() {
    EXPECT_FALSE(site_->TakeTask(kRestarted));
    Do(kSurvivor, pb::Task::KIND_APPLY);
    Do(kSurvivor, pb::Task::KIND_SAVE, "new");
    EXPECT_EQ(Take(kRestarted, pb::Task::KIND_LOAD), "new");
  }

  static constexpr size_t kRestarted = 0;
  static constexpr size_t kSurvivor = 1;
  Heap env_;
  std::unique_ptr<OptimizerSite> site_ =
      OptimizerSite::Make(env_, Plan(), Slice(), HeapCopy("first"));
};

TEST_F(OnDevicesTest, AStateWhoseSavingAnUpdateOvertakesIsNotLoaded) {
  Take(kSurvivor, pb::Task::KIND_SAVE);
  Update();
  site_->OnTaskDone(kSurvivor, HeapCopy("old"));
  ExpectTheNewStateToBeLoaded();
}

TEST_F(OnDevicesTest, ATrainerWhoseLoadingAnUpdateOvertakesLoadsAgain) {
  Do(kSurvivor, pb::Task::KIND_SAVE, "old");
  Take(kRestarted, pb::Task::KIND_LOAD);
  Update();
  site_->OnTaskDone(kRestarted, {});
  ExpectTheNewStateToBeLoaded();
}

}  // namespace
}  // namespace paceline
