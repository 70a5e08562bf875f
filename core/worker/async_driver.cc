#include "core/worker/async_driver.h"

#include "core/base/random.h"

namespace paceline {

AsyncDriver::AsyncDriver(DriverContext& context, Trainer& trainer)
    : Driver(context, trainer), learner_(Learner::Make(context.env, context.plan(), trainer)) {}

void AsyncDriver::Advance(Step /*step*/) {
  if (!trainer_.idle()) return;
  if (const Step first{grant_.first_batch()};
      !queue_.empty() && learner_->idle() && trainer_.IsInLoop(first)) {
    queue_.clear();
    reading_ = false;
    learner_->Begin({first, MicroBatch{}, {first, first + grant_.batches()}}, {});
  }

  const bool chief = context_.IsChief(trainer_);
  std::optional<Gradient> gradient = learner_->Advance(context_.agenda, chief);
  if (learner_->wants_weights() && ReadWeights())
    gradient = learner_->Advance(context_.agenda, chief);
  if (!gradient) return;

  const CoordinatorLink& coordinator = context_.coordinator;
  gradient->push.set_id(Draw(coordinator.identity().instance, coordinator.fence().generation,
                             trainer_.local_rank(), ++pushes_));
  in_flight_.insert(gradient->push.id());
  pushed_ = Step{gradient->push.results(0).contribution().weights_step()};
  context_.exchange.aggregator().SendAlone(*std::move(gradient));
}

void AsyncDriver::Enqueue(const pb::Assignment& assignment) {
  grant_ = assignment;
  pushed_.reset();
  queue_.push_back(MicroBatch{});
}

// The leader grants the batches in hand to another trainer.
void AsyncDriver::OnWithdrawn() {
  pushed_.reset();
  in_flight_.clear();
  learner_->Abandon();
}

bool AsyncDriver::ReadWeights() {
  ServerReads& reads = context_.exchange.servers()->reads();
  if (!std::exchange(reading_, true))
    reads.ReadWeights(trainer_.local_rank(), Step{grant_.step() - 1});
  const ServerReads::Weights* weights = reads.FindWeights(trainer_.local_rank());
  if (weights == nullptr) return false;
  reading_ = false;

  // Every server is now past whatever was over when the grant was made.
  context_.exchange.outbox().DropIf([&](const pb::Push& push) {
    return in_flight_.contains(push.id()) || push.step() < grant_.oldest_open();
  });
  in_flight_.clear();
  learner_->OnWeights(weights->step, weights->chunks);
  return true;
}

}  // namespace paceline
