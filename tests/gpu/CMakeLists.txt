# It uses whichever python3 is on the path when it runs, and that one's frameworks.
add_test(NAME frameworks
         COMMAND env python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_frameworks.py
                 $<TARGET_FILE_DIR:gpuq>)
set_tests_properties(frameworks PROPERTIES LABELS gpu RESOURCE_LOCK gpu SKIP_RETURN_CODE 77)
