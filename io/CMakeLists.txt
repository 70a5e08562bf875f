add_subdirectory(http)

paceline_library(io
  SOURCES
    link/frame_reader.cc link/link.cc link/network.cc link/socket_link.cc link/tls_link.cc
    posix/child.cc posix/disk.cc posix/environment.cc posix/event_loop.cc
    posix/fenced_directory.cc posix/listener.cc posix/locked_directory.cc posix/memory.cc
    posix/socket.cc posix/starvation.cc posix/task_thread.cc posix/transfer_threads.cc
    posix/usage.cc
    rpc/rpc.cc
    tls/authority.cc tls/encryption.cc tls/keys.cc tls/session.cc
    log.cc token.cc
  PUBLIC paceline_checkpoint paceline_http OpenSSL::SSL
  PRIVATE paceline_rpc ${GRPC_REFLECTION} absl::synchronization spdlog::spdlog)

add_subdirectory(s3)

paceline_test(io
  SOURCES link/network_test.cc posix/fenced_directory_test.cc posix/posix_test.cc
          posix/task_thread_test.cc
  LINK paceline_io)
