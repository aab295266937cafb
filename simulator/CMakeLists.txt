# The PTX parser, with the interpreter whose handlers it decodes to.
add_library(gpuq_sim_ptx STATIC
    ptx/declaration.c ptx/expression.c ptx/instruction.c ptx/lexer.c ptx/link.c ptx/module.c
    ptx/operand.c ptx/program.c ptx/scope.c ptx/source.c
    isa/bits.c isa/builtin.c isa/collective.c isa/compare.c isa/control.c isa/convert.c isa/float.c
    isa/integer.c isa/memory.c isa/number.c isa/shared.c isa/simd.c isa/special.c
    machine/access.c machine/barrier.c machine/dump.c machine/grid.c machine/heap.c
    machine/space.c machine/warp.c)
target_compile_options(gpuq_sim_ptx PRIVATE -ffp-contract=off -frounding-math -fno-math-errno)
target_link_libraries(gpuq_sim_ptx PUBLIC PkgConfig::GLIB gpuq_cuda_headers Threads::Threads m)

add_library(gpuq_sim MODULE
    driver/call.c driver/compiler.c driver/context.c driver/copy.c driver/device.c driver/errors.c
    driver/faults.c driver/graph.c driver/image.c driver/launch.c driver/ledger.c driver/memory.c
    driver/module.c driver/nvml.c driver/pool.c driver/stream.c driver/tensor_map.c driver/view.c
    driver/virtual.c)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(gpuq_sim PROPERTIES OUTPUT_NAME gpuq-sim C_VISIBILITY_PRESET default
                      LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpuq)
target_link_libraries(gpuq_sim PRIVATE gpuq_sim_ptx PkgConfig::ZSTD PkgConfig::LZ4)
# Streams are threads, so the code must stay mapped.
target_link_options(gpuq_sim PRIVATE LINKER:-z,nodelete LINKER:--version-script=${exports})
