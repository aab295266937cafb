add_library(gpuq_objects OBJECT buffer.c call.c client.c detached.c dial.c encode.c error.c finish.c job.c
            memory.c module.c resident.c staging.c step.c submit.c wait.c)
target_sources(gpuq_objects PRIVATE source.c source_cache.c source_headers.c source_key.c
               source_nvrtc.c source_process.c)
set_source_files_properties(source_nvrtc.c PROPERTIES
                            COMPILE_DEFINITIONS GPUQ_CUDA_ROOT="${GPUQ_CUDA_ROOT}")
target_sources(gpuq_objects PRIVATE expect.c group.c tuning.c)
target_include_directories(gpuq_objects PUBLIC .)
target_link_libraries(gpuq_objects PUBLIC PkgConfig::CJSON Threads::Threads)

set(parts $<TARGET_OBJECTS:gpuq_objects> $<TARGET_OBJECTS:gpuq_protocol>
          $<TARGET_OBJECTS:gpuq_kernels>)

# The archive holds one object in which only gpuq_* is global, so that the library's inner names
# cannot collide with an application's.
set(merged ${CMAKE_CURRENT_BINARY_DIR}/gpuq.o)
add_custom_command(OUTPUT ${merged}
    COMMAND ${CMAKE_LINKER} -r -o ${merged} ${parts}
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
    DEPENDS ${parts}
    COMMAND_EXPAND_LISTS VERBATIM)

add_library(gpuq_shared SHARED ${parts})
add_library(gpuq::gpuq ALIAS gpuq_shared)
add_library(gpuq_static STATIC ${merged})
add_dependencies(gpuq_static gpuq_shared)
foreach(library gpuq_shared gpuq_static)
    target_link_libraries(${library} PRIVATE PkgConfig::CJSON Threads::Threads ${CMAKE_DL_LIBS})
    target_include_directories(${library} PUBLIC .)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME gpuq LINKER_LANGUAGE C
                          ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endforeach()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(gpuq_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${exports})
target_link_options(gpuq_shared PRIVATE LINKER:--version-script=${exports})
