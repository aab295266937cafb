cmake_minimum_required(VERSION 3.22)
project(gpuqd VERSION 0.1.0 DESCRIPTION "A multi-GPU job-queue daemon" LANGUAGES C)

option(GPUQ_WERROR "Treat compiler warnings as errors" OFF)
option(GPUQ_TESTS "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(GPUQ_INSTALL "Define what to install and package" ${PROJECT_IS_TOP_LEVEL})
set(GPUQ_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the shape of an installation and can be moved as a whole.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_definitions(_GNU_SOURCE GPUQ_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
                    -Wvla $<$<BOOL:${GPUQ_WERROR}>:-Werror>)
if(GPUQ_SANITIZE)
    add_compile_options(-fsanitize=${GPUQ_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer
                        -UNDEBUG) # assert() is for tests, since libgpuq never ends its host
    add_link_options(-fsanitize=${GPUQ_SANITIZE})
elseif(PROJECT_IS_TOP_LEVEL)
    include(cmake/Hardening.cmake)
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0>=2.72)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv>=1.43)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.31)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET libcjson>=1.7.13)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(ELFUTILS REQUIRED IMPORTED_TARGET libdw>=0.186 libelf)
pkg_check_modules(LZ4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip>=1.7)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp>=2.5)
include(cmake/Cuda.cmake)

add_subdirectory(protocol)
add_subdirectory(simulator)
add_subdirectory(daemon)
add_subdirectory(kernels)
add_subdirectory(client/lib)
add_subdirectory(client/cli)
add_subdirectory(client/python)

if(GPUQ_INSTALL AND NOT SKBUILD)
    include(cmake/Install.cmake)
endif()

if(GPUQ_TESTS)
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(tests)
endif()
