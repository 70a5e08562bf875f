paceline_library(s3
  SOURCES anywhere.cc bucket.cc bucket_directory.cc client.cc credentials.cc curl.cc index.cc
          mirror.cc pages.cc run_keys.cc settings.cc stored_job.cc xml.cc
  PUBLIC paceline_io
  PRIVATE absl::strings absl::time Boost::headers nlohmann_json::nlohmann_json PkgConfig::curl)
