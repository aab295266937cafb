# The daemon parses what any of its users send, and not every distribution's compiler hardens a
# program unasked.

include(CheckCSourceCompiles)

add_compile_options(-fstack-protector-strong -fstack-clash-protection)
add_link_options(LINKER:-z,relro,-z,now)

# A level that the compiler or the packager has chosen is kept. Any level needs optimisation.
set(CMAKE_REQUIRED_FLAGS -O2)
check_c_source_compiles("int main(void) { return _FORTIFY_SOURCE; }" GPUQ_FORTIFIED_ALREADY)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT GPUQ_FORTIFIED_ALREADY)
    add_compile_definitions($<$<CONFIG:Release,RelWithDebInfo,MinSizeRel>:_FORTIFY_SOURCE=2>)
endif()
