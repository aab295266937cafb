# These programs find gpuq, gpuqd and their data from their own place in the build tree.
set(data ${PROJECT_BINARY_DIR}/share/cli)
file(GLOB samples CONFIGURE_DEPENDS npy/*.npy)
file(COPY ${samples} DESTINATION ${data}/npy)

add_library(cli_scratch STATIC scratch.c)
target_link_libraries(cli_scratch PUBLIC gpuq_cli_base)

foreach(name files notation)
    add_executable(test_cli_${name} test_${name}.c)
    target_link_libraries(test_cli_${name} PRIVATE cli_scratch)
    add_test(NAME cli_${name} COMMAND test_cli_${name})
endforeach()
