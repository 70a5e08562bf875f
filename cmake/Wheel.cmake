# For `pip install`. Unless the build is portable, the command is linked to the system's libraries.

# Root, as in a container, gets the missing packages. Nobody else is asked for a password by pip.
execute_process(COMMAND id -u OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
if(user EQUAL 0)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/install-packages build
                  COMMAND_ERROR_IS_FATAL ANY)
else()
  message(STATUS "If a library is not found, run scripts/install-packages build and try again")
endif()

# An active conda environment may have a gRPC or a protobuf of its own.
set(CMAKE_IGNORE_PREFIX_PATH $ENV{CONDA_PREFIX})
