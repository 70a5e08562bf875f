add_subdirectory(spec)
