add_subdirectory(builtin)
