# A sanitized library cannot be linked into a plain program.
if(GPUQ_INSTALL AND GPUQ_SYSTEMD AND NOT GPUQ_SANITIZE)
    add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_BINARY_DIR})
    set_tests_properties(install PROPERTIES SKIP_RETURN_CODE 77)
endif()
