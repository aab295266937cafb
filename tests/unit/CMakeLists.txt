# These need no daemon and no GPU, real or simulated.
foreach(name dispatch dump frame hazards numa number polling queue record ring scheduler skipping)
    add_executable(test_unit_${name} test_${name}.c)
    target_link_libraries(test_unit_${name} PRIVATE gpuqd_logic)
    gpuq_add_test(unit_${name} test_unit_${name})
endforeach()

target_sources(test_unit_scheduler PRIVATE model/clients.c model/executors.c model/instruments.c
               model/streams.c model/world.c)
target_compile_definitions(test_unit_skipping PRIVATE RUN_TAP="${run_tap}")
set(cubins ${PROJECT_BINARY_DIR}/share/tests/located)
gpuq_add_module(${cubins}/sm_80.cubin located.cu -arch=sm_80 -lineinfo)
gpuq_add_module(${cubins}/sm_90.cubin located.cu -arch=sm_90 -lineinfo)
gpuq_add_module(${cubins}/bare.cubin located.cu -arch=sm_90)
target_sources(test_unit_dump PRIVATE ${cubins}/sm_80.cubin ${cubins}/sm_90.cubin
               ${cubins}/bare.cubin)
target_compile_definitions(test_unit_dump PRIVATE CUBINS="${cubins}")
set_tests_properties(unit_ring PROPERTIES LABELS tsan)

if(TARGET gpuq_python)
    get_target_property(python gpuq_python INTERPRETER)
    add_test(NAME unit_skipping_python
             COMMAND sh -c [["$0" -m pytest -q "$1"; test $? -eq 5]] ${python}
                     ${CMAKE_CURRENT_SOURCE_DIR}/skipping_sample.py)
    set_tests_properties(unit_skipping_python PROPERTIES
        SKIP_REGULAR_EXPRESSION "No module named pytest")
endif()
