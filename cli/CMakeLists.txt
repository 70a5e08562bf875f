add_executable(paceline
  audit.cc checkpoints.cc cluster.cc control.cc flags.cc help.cc job_file.cc main.cc
  output_file.cc plan.cc plan_text.cc profile.cc report.cc
  launcher/console.cc launcher/fleet.cc launcher/footprint.cc launcher/launcher.cc
  launcher/supervised.cc
  remote/api_client.cc remote/chief_prints.cc remote/download.cc remote/follow.cc
  remote/job_files.cc remote/kube_session.cc remote/page.cc remote/submit.cc)
target_link_libraries(paceline
  PRIVATE paceline_audit paceline_builtin paceline_operator paceline_port_forward paceline_rpc
          paceline_services paceline_timeline paceline_view absl::strings CLI11::CLI11)
paceline_use_precompiled(paceline)
add_dependencies(paceline libpaceline)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS PACELINE_VERSION="${PROJECT_VERSION}")

paceline_test(cli SOURCES remote/chief_prints.cc remote/chief_prints_test.cc LINK paceline_spec absl::strings)

if(SKBUILD)
  install(TARGETS paceline DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS libpaceline DESTINATION paceline)
endif()
