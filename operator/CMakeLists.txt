set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS api/openapi.json)
file(READ api/openapi.json document)
file(CONFIGURE OUTPUT openapi.cc @ONLY CONTENT [[
#include "operator/api/openapi.h"
const char* const paceline::kube::kOpenApiDocument = R"json(@document@)json";
]])

paceline_library(operator
  SOURCES
    kube/client.cc kube/credentials.cc kube/election.cc kube/exec_plugin.cc kube/json.cc
    kube/reflector.cc
    reconcile/blueprint.cc reconcile/blueprint_install.cc reconcile/blueprint_objects.cc
    reconcile/blueprint_pods.cc
    reconcile/conditions.cc reconcile/gang.cc reconcile/gpus.cc reconcile/last_applied.cc
    reconcile/memory_needs.cc reconcile/objects.cc reconcile/pod_actions.cc reconcile/quota.cc
    reconcile/reconciler.cc reconcile/record.cc reconcile/staffing.cc
    api/access.cc api/file_calls.cc api/file_pods.cc api/job_api.cc api/job_calls.cc
    api/log_calls.cc ${CMAKE_CURRENT_BINARY_DIR}/openapi.cc
    control/actor.cc control/controller.cc control/metrics.cc control/prober.cc
    control/work_queue.cc
    pod/enter.cc pod/file_server.cc pod/install.cc pod/results.cc
    upload/archive.cc upload/folder.cc upload/ignore_rules.cc
    keys.cc service.cc subprocess.cc
  PUBLIC paceline_io paceline_http_client absl::time nlohmann_json::nlohmann_json
  PRIVATE paceline_page paceline_planning paceline_rpc absl::strings PkgConfig::prometheus
          PkgConfig::xxhash yaml-cpp ZLIB::ZLIB)
# It spends its time waiting for the network, and is much quicker to compile this way.
target_compile_options(paceline_operator PRIVATE $<$<CONFIG:Release>:-O1>)

# Apart, since Beast's WebSockets are slow to compile. It only moves bytes between two sockets.
paceline_library(port_forward
  SOURCES kube/port_forward.cc
  PUBLIC paceline_http_client
  PRIVATE Boost::headers fmt::fmt OpenSSL::SSL Threads::Threads)
# Its Asio has a namespace of its own. Otherwise its inline functions would replace those of
# cpprestsdk's, which was compiled with other settings, and crash it.
target_compile_definitions(paceline_port_forward PRIVATE
  BOOST_ASIO_DISABLE_BOOST_DATE_TIME BOOST_ASIO_DISABLE_CO_AWAIT BOOST_ASIO_DISABLE_FENCED_BLOCK
  BOOST_ASIO_NO_DEPRECATED BOOST_BEAST_USE_STD_STRING_VIEW asio=paceline_asio)
target_compile_options(paceline_port_forward PRIVATE $<$<CONFIG:Release>:-O0>)
set_target_properties(paceline_port_forward PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)

paceline_test(operator
  SOURCES
    control/metrics_test.cc control/work_queue_test.cc kube/client_test.cc kube/credentials_test.cc
    reconcile/blueprint_test.cc reconcile/gpus_test.cc reconcile/quota_test.cc
    reconcile/reconciler_test.cc reconcile/staffing_test.cc
    api/log_calls_test.cc reconcile/install_test.cc upload/ignore_rules_test.cc
  LINK paceline_operator)
