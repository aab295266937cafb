# Each directory below builds one kind of test.
add_subdirectory(cli)
add_subdirectory(fuzz)
add_subdirectory(kernels)
add_subdirectory(bench/kernels)
add_subdirectory(sim)
add_subdirectory(support)
add_subdirectory(daemon)
add_subdirectory(bench)
