# These programs find the simulator and their modules from their own place in the build tree.
set(data ${PROJECT_BINARY_DIR}/share/sim)

gpuq_add_module(${data}/basic.ptx kernels/basic.cu)
add_custom_target(sim_modules DEPENDS ${data}/basic.ptx)

add_library(sim_support STATIC fixture.c gpu.c)
target_link_libraries(sim_support PUBLIC PkgConfig::GLIB gpuq_cuda_headers ${CMAKE_DL_LIBS})

foreach(name kernels)
    add_executable(test_sim_${name} test_${name}.c)
    target_link_libraries(test_sim_${name} PRIVATE sim_support)
    add_dependencies(test_sim_${name} gpuq_sim sim_modules)
    add_test(NAME sim_${name} COMMAND test_sim_${name})
endforeach()
