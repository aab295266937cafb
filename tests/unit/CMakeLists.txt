# These need no daemon and no GPU, real or simulated.
foreach(name fleet frame number order record ring)
    add_executable(test_unit_${name} test_${name}.c)
    target_link_libraries(test_unit_${name} PRIVATE gpuqd_logic)
    add_test(NAME unit_${name} COMMAND test_unit_${name})
endforeach()

target_sources(test_unit_fleet PRIVATE model/clients.c model/executors.c model/world.c)
set_tests_properties(unit_ring PROPERTIES LABELS tsan)
