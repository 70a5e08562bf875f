#include "trainer/paceline_gpu.h"

#include "trainer/guard.h"
#include "trainer/session.h"

namespace {

paceline::device::Stream StreamOf(void* stream) {
  return paceline::device::Stream{reinterpret_cast<uintptr_t>(stream)};
}

}  // namespace

using paceline::trainer::Guarded;

int paceline_gpu_open(paceline_trainer* trainer, int ordinal) {
  return Guarded([&] { trainer->session.OpenGpu(ordinal); });
}

int paceline_gpu_on_shortage(paceline_trainer* trainer, void (*release)(void*), void* context) {
  return Guarded([&] {
    paceline::trainer::Require(release != nullptr, "a cache needs a function that releases it");
    trainer->session.gpu().SetCacheRelease([=] { release(context); });
  });
}

int paceline_gpu_upload(paceline_trainer* trainer, void* device, const void* host, uint64_t bytes,
                        void* stream) {
  return Guarded([&] { trainer->session.Upload(device, host, bytes, StreamOf(stream)); });
}

int paceline_gpu_download(paceline_trainer* trainer, void* host, const void* device, uint64_t bytes,
                          void* stream) {
  return Guarded(
      [&] { trainer->session.gpu().staging().Download(host, device, bytes, StreamOf(stream)); });
}

int paceline_gpu_pack(paceline_trainer* trainer, const paceline_gpu_gradient* gradients,
                      uint32_t count, void* stream) {
  return Guarded([&] {
    trainer->session.computing_gpu().Pack(trainer->abi.ReadArray(gradients, count),
                                          StreamOf(stream));
  });
}

int paceline_gpu_weigh(paceline_trainer* trainer, double weight) {
  return Guarded([&] { trainer->session.computing_gpu().Weigh(weight); });
}

int paceline_gpu_set_mean(paceline_trainer* trainer, float* mean, void* stream) {
  return Guarded([&] { trainer->session.gpu().SetMean(mean, StreamOf(stream)); });
}

int paceline_gpu_allow_previews(paceline_trainer* trainer, float* weights, double* squares,
                                void* slots, uint64_t slot_bytes) {
  return Guarded([&] {
    trainer->session.gpu().AllowPreviews({weights, squares, slots, slot_bytes});
  });
}

int paceline_gpu_preview(paceline_trainer* trainer, uint8_t* given, void* stream) {
  return Guarded([&] {
    *given = static_cast<uint8_t>(trainer->session.computing_gpu().Preview(StreamOf(stream)));
  });
}

int paceline_gpu_download_later(paceline_trainer* trainer, void* host, const void* device,
                                uint64_t bytes) {
  return Guarded([&] { trainer->session.capturing_saver().Add(host, device, bytes); });
}

int paceline_gpu_save_later(paceline_trainer* trainer, uint64_t bytes, void* stream) {
  return Guarded([&] { trainer->session.SaveLater(bytes, StreamOf(stream)); });
}

int paceline_gpu_saving(paceline_trainer* trainer, uint8_t wait, uint8_t* saving) {
  return Guarded([&] {
    paceline::trainer::Saver* saver = trainer->session.saver();
    if (saver != nullptr && wait != 0) saver->Wait();
    *saving = static_cast<uint8_t>(saver != nullptr && saver->busy());
  });
}

int paceline_gpu_gather(paceline_trainer* trainer, const paceline_ids* ids, float* rows,
                        void* stream) {
  return Guarded([&] {
    trainer->session.gpu().rows().Gather(trainer->session.tables(), trainer->abi.Read(ids), rows,
                                         StreamOf(stream));
  });
}

int paceline_gpu_scatter(paceline_trainer* trainer, const paceline_ids* ids, const float* gradients,
                         void* stream) {
  return Guarded([&] {
    trainer->session.gpu().rows().Scatter(trainer->session.learning_tables(),
                                          trainer->abi.Read(ids), gradients, StreamOf(stream));
  });
}
