# What tests of a running daemon share. They find gpuqd and these modules from their own place in
# the build tree.
set(data ${PROJECT_BINARY_DIR}/share/tests)

gpuq_add_module(${data}/kernels.ptx kernels.cu)
gpuq_add_module(${data}/kernels.cubin kernels.cu -arch=sm_90)
gpuq_add_module(${data}/kernels.fatbin kernels.cu)
gpuq_add_module(${data}/printing.ptx printing.cu)
gpuq_add_module(${data}/tuning.ptx tuning.cu)
gpuq_add_module(${data}/other_gpu.cubin printing.cu -arch=sm_75)
gpuq_add_module(${data}/features.ptx features.cu)
gpuq_add_module(${data}/features.fatbin features.cu)
gpuq_add_module(${data}/hopper.cubin hopper.cu -arch=sm_90)
add_custom_target(test_modules
    DEPENDS ${data}/kernels.ptx ${data}/kernels.cubin ${data}/kernels.fatbin
    ${data}/features.ptx ${data}/features.fatbin ${data}/hopper.cubin
    ${data}/printing.ptx ${data}/tuning.ptx ${data}/other_gpu.cubin)

add_library(test_support STATIC conversation.c daemon.c fixture.c jobs.c process.c)
target_link_libraries(test_support PUBLIC gpuq_shared PkgConfig::GLIB PkgConfig::CJSON m)
add_dependencies(test_support gpuqd test_modules)

# It is kept off every search path.
add_library(test_libcuda SHARED libcuda.c)
set_target_properties(test_libcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/share/tests/driver)
target_link_options(test_libcuda PRIVATE LINKER:--no-as-needed $<TARGET_FILE:gpuq_sim>)
add_dependencies(test_libcuda gpuq_sim)
add_dependencies(test_support test_libcuda)

if(GPUQ_SANITIZE MATCHES thread)
    target_sources(gpuqd PRIVATE glib_for_tsan.c)
    foreach(name mutex_lock mutex_unlock cond_wait cond_wait_until async_queue_push
            async_queue_try_pop thread_pool_new thread_pool_push thread_pool_free)
        target_link_options(gpuqd PRIVATE -Wl,--wrap=g_${name})
    endforeach()
    # Its threads stand for the GPU's, whose races are the kernels' business.
    target_compile_options(gpuq_sim PRIVATE -fno-sanitize=thread)
    target_compile_options(gpuq_sim_ptx PRIVATE -fno-sanitize=thread)
endif()

add_library(test_attempts MODULE attempts.c)
set_target_properties(test_attempts PROPERTIES OUTPUT_NAME attempts LIBRARY_OUTPUT_DIRECTORY ${data})
target_link_libraries(test_attempts PRIVATE PkgConfig::SECCOMP)
