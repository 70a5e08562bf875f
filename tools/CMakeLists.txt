# What reads a job's files, and the planner. Nothing in core/ may use them.
foreach(folder audit planning timeline view)
  add_subdirectory(${folder})
endforeach()
