# For the linter. The tests build it as docs/trainers.md says.
add_executable(line EXCLUDE_FROM_ALL line.c)
target_include_directories(line PRIVATE ${PROJECT_SOURCE_DIR}/trainer)
target_link_libraries(line PRIVATE libpaceline)
