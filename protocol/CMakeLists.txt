add_library(gpuq_protocol OBJECT frame.c json.c paths.c record.c ring.c shm.c status.c text.c)
target_link_libraries(gpuq_protocol PUBLIC PkgConfig::CJSON)
