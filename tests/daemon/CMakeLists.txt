# Each test_NAME.c is a program, test_daemon_NAME, that starts daemons of its own. They simulate
# their GPUs unless GPUQ_TEST_GPU=1.
file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${sources})
    cmake_path(GET source STEM stem)
    string(REGEX REPLACE "^test_" "daemon_" name ${stem})
    add_executable(test_${name} ${source})
    target_link_libraries(test_${name} PRIVATE test_support)
    gpuq_add_test(${name} test_${name})
    set_tests_properties(${name} PROPERTIES LABELS daemon TIMEOUT 600)
endforeach()

# Jobs take another path when the daemon spins, which by default depends on the machine's cores.
foreach(name bad_kernels company containment jobs killed lifecycle many_clients residents threads)
    gpuq_add_test(daemon_${name}_spinning test_daemon_${name})
    set_tests_properties(daemon_${name}_spinning PROPERTIES LABELS daemon TIMEOUT 600
                         ENVIRONMENT GPUQ_TEST_SPIN=on)
    set_tests_properties(daemon_${name} PROPERTIES ENVIRONMENT GPUQ_TEST_SPIN=off)
endforeach()

target_link_libraries(test_daemon_cuda_memory PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(test_daemon_config PRIVATE gpuqd_logic)
# This one restores a stored format's sample, and reads it with gpuq.
foreach(file job.json jobs.sql shift.ptx)
    configure_file(store_v1/${file} ${PROJECT_BINARY_DIR}/share/tests/store_v1/${file} COPYONLY)
endforeach()
target_link_libraries(test_daemon_store PRIVATE PkgConfig::SQLITE)
add_dependencies(test_daemon_store gpuq)
set_property(TEST daemon_company_spinning daemon_jobs_spinning daemon_many_clients_spinning
             daemon_residents_spinning daemon_threads daemon_threads_spinning daemon_waking
             APPEND PROPERTY LABELS tsan)
# These speak the protocol by hand.
foreach(name bad_clients company limits users waking)
    target_link_libraries(test_daemon_${name} PRIVATE gpuq_protocol)
endforeach()
