set(data ${PROJECT_BINARY_DIR}/share/bench)
gpuq_add_module(${data}/workloads.fatbin workloads.cu)
gpuq_add_module(${data}/stamp.ptx stamp.cu)

add_executable(gpuq-bench
    costs.c faults.c harness.c large.c main.c overlap.c report.c sharing.c sizes.c small.c
    small_direct.c small_queued.c solver.c startup.c timing.c
    ${PROJECT_SOURCE_DIR}/daemon/device/driver.c ${data}/workloads.fatbin ${data}/stamp.ptx)
target_link_libraries(gpuq-bench PRIVATE gpuq_shared gpuqd_logic gpuq_cuda_headers ${CMAKE_DL_LIBS})
gpuq_add_module(${data}/graphs.fatbin graphs.cu)
target_sources(gpuq-bench PRIVATE graphs.c heat.c metg.c streaming.c ${data}/graphs.fatbin)
add_dependencies(gpuq-bench gpuqd gpuq)

# It checks every answer, and no time.
add_test(NAME bench_runs COMMAND gpuq-bench --simulate --seconds 0.05 --turns 1)
