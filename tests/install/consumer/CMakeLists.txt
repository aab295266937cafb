# A user's project, which finds an installed libgpuq or, given GPUQ_URL, fetches its source.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(GPUQ_URL)
    include(FetchContent)
    FetchContent_Declare(gpuq GIT_REPOSITORY ${GPUQ_URL} GIT_TAG ${GPUQ_TAG})
    FetchContent_MakeAvailable(gpuq)
else()
    find_package(gpuq 0.1 REQUIRED)
endif()

add_executable(saxpy saxpy.c)
target_link_libraries(saxpy PRIVATE gpuq::gpuq)
