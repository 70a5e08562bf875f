# With PACELINE_PORTABLE, links for any Linux that has glibc 2.28 or later: every other library goes
# into the program statically. Only linking differs from the usual build, so the two have the same
# object files, compute the same bits, and share ccache's results.
set(PACELINE_PORTABLE "" CACHE PATH "The folder that scripts/portable-libraries prints")

# Every build has this target, for the linter.
add_library(portable_support STATIC EXCLUDE_FROM_ALL
            cmake/portable/authorities.c cmake/portable/glibc_additions.c)
set_target_properties(portable_support PROPERTIES C_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
if(NOT PACELINE_PORTABLE)
  return()
endif()

# Replaces each shared library in the list named <variable> by the static one of cmake/portable/, or
# else by Debian's. If Ninja says that one is missing, add it to that project.
function(make_static variable)
  set(result)
  foreach(library IN LISTS ${variable})
    if(library MATCHES "^/.*/lib([^/]+)\\.so[.0-9]*$")
      set(ours ${PACELINE_PORTABLE}/lib/lib${CMAKE_MATCH_1}.a)
      cmake_path(REPLACE_FILENAME library lib${CMAKE_MATCH_1}.a)
      if(EXISTS ${ours} OR NOT EXISTS ${library})
        set(library ${ours})
      endif()
    endif()
    list(APPEND result ${library})
  endforeach()
  set(${variable} ${result} PARENT_SCOPE)
endfunction()

get_directory_property(dependencies IMPORTED_TARGETS)
foreach(dependency ${dependencies})
  get_target_property(configurations ${dependency} IMPORTED_CONFIGURATIONS)
  list(TRANSFORM configurations PREPEND IMPORTED_LOCATION_ OUTPUT_VARIABLE locations)
  foreach(property IMPORTED_LOCATION ${locations} INTERFACE_LINK_LIBRARIES)
    get_target_property(libraries ${dependency} ${property})
    if(libraries)
      make_static(libraries)
      set_target_properties(${dependency} PROPERTIES ${property} "${libraries}")
    endif()
  endforeach()
endforeach()
make_static(GRPC_REFLECTION)

include(${CMAKE_CURRENT_LIST_DIR}/portable/OldGlibc.cmake)
old_glibc_options(options ${PACELINE_PORTABLE})
if(NOT MOLD)
  message(FATAL_ERROR "The portable build needs mold, which takes static libraries in any order.")
endif()
# Each of our libraries hides its copy of libstdc++, so it never meets PyTorch's. libgcc_s stays
# shared: exceptions pass from the device library to libpaceline, which takes a single unwinder.
add_link_options(${options} -static-libstdc++ LINKER:--exclude-libs,libstdc++.a
                 LINKER:--wrap=X509_get_default_cert_file)

# Unlike a shared library, a static one does not bring along those that it needs.
set(needs ${OPENSSL_LIBRARIES} ${ZLIB_LIBRARIES})
make_static(needs)
# libgcc.a has the float16 conversions that an older libgcc_s lacks.
link_libraries(portable_support ${needs} gcc pthread dl rt)

# The command finds OpenBLAS by a path of its own, which no trainer inherits. An RPATH comes before
# the user's LD_LIBRARY_PATH, where another OpenBLAS would give other bits.
set(CMAKE_SKIP_RPATH ON)
string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../libexec/paceline'")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
file(CREATE_LINK ${PACELINE_PORTABLE}/bundled/lib ${PROJECT_BINARY_DIR}/libexec/paceline SYMBOLIC)

set(licenses ${PROJECT_BINARY_DIR}/licenses)
file(REMOVE_RECURSE ${licenses})
file(COPY ${PACELINE_PORTABLE}/bundled/licenses/ DESTINATION ${licenses})
if(PACELINE_CUDA)
  # The device library has CUDA's runtime inside.
  set(toolkit ${CUDAToolkit_BIN_DIR}/..)
  file(GLOB terms ${toolkit}/EULA.txt ${toolkit}/dist-info/nvidia_cuda_runtime-*/licenses/License.txt)
  if(NOT terms)
    message(FATAL_ERROR "The CUDA toolkit in ${toolkit} lacks its licence, which must ship with the "
                        "device library. Set CUDAToolkit_ROOT to what scripts/cuda-toolkit --own prints.")
  endif()
  list(GET terms 0 terms)
  file(COPY_FILE ${terms} ${licenses}/cuda.txt)
endif()

if(SKBUILD)
  install(DIRECTORY ${PACELINE_PORTABLE}/bundled/lib/ DESTINATION ${SKBUILD_DATA_DIR}/libexec/paceline)
  install(DIRECTORY ${licenses} DESTINATION ${SKBUILD_METADATA_DIR})
endif()
