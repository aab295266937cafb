# Only for the trees in its sys/tree.h; nothing links against it.
pkg_check_modules(BSD REQUIRED libbsd)

# The parts that do no I/O, which tests and fuzzers drive directly.
file(GLOB scheduler_sources CONFIGURE_DEPENDS scheduler/*.c)
set(logic_sources base/error.c device/numa.c device/obstacle.c ipc/layout.c
    modules/asset.c modules/cubin.c modules/fatbin.c
    modules/image.c modules/ptx.c modules/traits.c config/config.c admission/values.c
    executor/locate/code.c executor/locate/dump.c executor/locate/dump_simulated.c
    executor/locate/sass.c executor/locate/stop.c)
list(TRANSFORM logic_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_library(gpuqd_logic STATIC ${logic_sources} ${scheduler_sources}
    $<TARGET_OBJECTS:gpuq_protocol>)
target_link_libraries(gpuqd_logic PUBLIC gpuq_numbers PkgConfig::GLIB PkgConfig::CJSON PkgConfig::ZSTD
                      PkgConfig::LZ4 PkgConfig::ELFUTILS Threads::Threads m)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${logic_sources} ${scheduler_sources})
add_executable(gpuqd ${sources})
target_link_libraries(gpuqd PRIVATE gpuqd_logic gpuq_cuda_headers PkgConfig::UV PkgConfig::SQLITE
                      PkgConfig::SECCOMP ${CMAKE_DL_LIBS})
target_compile_definitions(gpuqd PRIVATE GPUQ_SIMULATOR_DIRECTORY="../lib/gpuq")
add_dependencies(gpuqd gpuq_sim)

include(CMakeDependentOption)
cmake_dependent_option(GPUQ_SYSTEMD "Support socket activation and notices, with libsystemd" ON
                       "NOT SKBUILD" OFF)
if(GPUQ_SYSTEMD)
    pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
    target_link_libraries(gpuqd PRIVATE PkgConfig::SYSTEMD)
    set_source_files_properties(base/service.c PROPERTIES COMPILE_DEFINITIONS GPUQ_SYSTEMD)
endif()

foreach(format fatbin ptx)
    gpuq_add_module(${CMAKE_CURRENT_BINARY_DIR}/slab.${format} executor/slab.cu)
    gpuq_add_module(${CMAKE_CURRENT_BINARY_DIR}/instrument.${format} executor/instrument/kernels.cu)
    foreach(name heap variables)
        gpuq_add_module(${CMAKE_CURRENT_BINARY_DIR}/${name}.${format} executor/${name}.cu)
    endforeach()
    gpuq_add_module(${CMAKE_CURRENT_BINARY_DIR}/hold.${format} executor/locate/hold.cu)
    foreach(name heap hold instrument slab variables)
        gpuq_embed(gpuqd ${name}_${format} ${CMAKE_CURRENT_BINARY_DIR}/${name}.${format})
    endforeach()
endforeach()
