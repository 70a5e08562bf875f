paceline_library(http
  SOURCES json_error.cc listen.cc server.cc stream.cc url.cc
  PUBLIC absl::status absl::statusor
  PRIVATE absl::strings Boost::headers fmt::fmt nlohmann_json::nlohmann_json OpenSSL::SSL
          Threads::Threads)
# Asio 1.74's coroutine and calendar headers are unused here, and newer compilers reject them.
# Its fences add nothing on one thread, and the thread sanitizer warns of each.
target_compile_definitions(paceline_http PRIVATE
  BOOST_ASIO_DISABLE_BOOST_DATE_TIME BOOST_ASIO_DISABLE_CO_AWAIT BOOST_ASIO_DISABLE_FENCED_BLOCK
  BOOST_ASIO_NO_DEPRECATED BOOST_BEAST_USE_STD_STRING_VIEW)

paceline_library(http_client
  SOURCES client.cc
  PUBLIC absl::status absl::statusor
  PRIVATE absl::strings Boost::headers cpprestsdk::cpprest fmt::fmt OpenSSL::SSL)
# The second keeps cpprestsdk from defining a macro called U.
target_compile_definitions(paceline_http_client PRIVATE
  BOOST_ASIO_DISABLE_CO_AWAIT _TURN_OFF_PLATFORM_STRING)

paceline_test(http SOURCES client_test.cc server_test.cc LINK paceline_http paceline_http_client)
# The vptr check opens a pipe, and so calls every object invalid in the test that has no descriptors.
# It also objects to cpprestsdk's own casts between streams of char and of bytes.
if(PACELINE_SANITIZE MATCHES undefined AND BUILD_TESTING)
  target_compile_options(paceline_http PRIVATE -fno-sanitize=vptr)
  target_compile_options(paceline_http_client PRIVATE -fno-sanitize=vptr)
  target_compile_options(http_test PRIVATE -fno-sanitize=vptr)
endif()
