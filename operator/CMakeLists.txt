set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS api/openapi.json)
file(READ api/openapi.json document)
file(CONFIGURE OUTPUT openapi.cc @ONLY CONTENT [[
#include "operator/api/openapi.h"
const char* const paceline::kube::kOpenApiDocument = R"json(@document@)json";
]])

paceline_library(operator
  SOURCES
    kube/client.cc kube/credentials.cc kube/election.cc kube/json.cc kube/reflector.cc
    reconcile/blueprint.cc reconcile/blueprint_objects.cc reconcile/blueprint_pods.cc
    reconcile/conditions.cc reconcile/gang.cc reconcile/gpus.cc reconcile/last_applied.cc
    reconcile/memory_needs.cc reconcile/objects.cc reconcile/pod_actions.cc reconcile/quota.cc
    reconcile/reconciler.cc reconcile/record.cc reconcile/staffing.cc
    api/access.cc api/job_api.cc api/job_calls.cc ${CMAKE_CURRENT_BINARY_DIR}/openapi.cc
    control/actor.cc control/controller.cc control/metrics.cc control/prober.cc
    control/work_queue.cc
    keys.cc service.cc
  PUBLIC paceline_io paceline_http_client absl::time nlohmann_json::nlohmann_json
  PRIVATE paceline_planning paceline_rpc absl::strings PkgConfig::prometheus PkgConfig::xxhash
          yaml-cpp)
# It spends its time waiting for the network, and is much quicker to compile this way.
target_compile_options(paceline_operator PRIVATE $<$<CONFIG:Release>:-O1>)

paceline_test(operator
  SOURCES
    control/metrics_test.cc control/work_queue_test.cc kube/client_test.cc kube/credentials_test.cc
    reconcile/blueprint_test.cc reconcile/gpus_test.cc reconcile/quota_test.cc
    reconcile/reconciler_test.cc reconcile/staffing_test.cc
  LINK paceline_operator)
