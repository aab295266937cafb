# Each test_NAME.py is a test, python_NAME, of the package in build/python. Its daemons simulate their
# GPUs unless GPUQ_TEST_GPU=1.
if(NOT TARGET gpuq_python)
    return()
endif()

get_target_property(python gpuq_python INTERPRETER)
file(GLOB sources CONFIGURE_DEPENDS test_*.py)
foreach(source ${sources})
    cmake_path(GET source STEM stem)
    string(REGEX REPLACE "^test_" "python_" name ${stem})
    add_test(NAME ${name} COMMAND ${python} -m pytest -q ${source})
    # pytest exits with 5 when a whole file is skipped.
    set_tests_properties(${name} PROPERTIES LABELS python
        SKIP_RETURN_CODE 5 SKIP_REGULAR_EXPRESSION "No module named pytest"
        ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
        ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endforeach()
