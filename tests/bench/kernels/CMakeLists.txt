# Built on request, where the toolkit has the baselines: cmake --build build --target bench-kernels
foreach(library cublas cusolver cudart)
    find_library(GPUQ_${library} ${library} HINTS ${GPUQ_CUDA_ROOT} PATH_SUFFIXES lib64 lib)
    if(NOT GPUQ_${library})
        return()
    endif()
endforeach()

add_custom_command(OUTPUT baselines.o
    COMMAND ${GPUQ_NVCC} -c -O2 -std=c++17 -I${PROJECT_SOURCE_DIR} -Xcompiler=-fPIC
            -gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90,code=sm_90
            -o baselines.o ${CMAKE_CURRENT_SOURCE_DIR}/baselines.cu
    DEPENDS baselines.cu baselines.h
    VERBATIM)
add_executable(bench-kernels EXCLUDE_FROM_ALL main.c baselines.o)
target_link_libraries(bench-kernels PRIVATE gpuq_shared PkgConfig::GLIB ${GPUQ_cublas}
                      ${GPUQ_cusolver} ${GPUQ_cudart} stdc++)
