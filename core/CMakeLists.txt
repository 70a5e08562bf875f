# Each folder is a target, and may include only the folders that it uses.
foreach(folder base runtime spec model state checkpoint telemetry membership commit reduce
               worker server coordinator testing)
  add_subdirectory(${folder})
endforeach()
