paceline_library(http
  SOURCES json_error.cc listen.cc server.cc
  PUBLIC absl::status absl::statusor
  PRIVATE Boost::headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
# Asio 1.74's coroutine and calendar headers are unused here, and newer compilers reject them.
# Its fences add nothing on one thread, and the thread sanitizer warns of each.
target_compile_definitions(paceline_http PRIVATE
  BOOST_ASIO_DISABLE_BOOST_DATE_TIME BOOST_ASIO_DISABLE_CO_AWAIT BOOST_ASIO_DISABLE_FENCED_BLOCK
  BOOST_ASIO_NO_DEPRECATED BOOST_BEAST_USE_STD_STRING_VIEW)

paceline_test(http SOURCES server_test.cc LINK paceline_http)
