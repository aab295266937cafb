# Run by CPack on the staged files: adds what Debian asks of a package, beyond an installation.

if(NOT CPACK_GENERATOR STREQUAL DEB)
    return()
endif()
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)

# Debian's dates are in English whatever the locale, and so are CMake's.
string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${share}/doc/gpuqd/changelog "gpuqd (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium

  * Version ${CPACK_PACKAGE_VERSION}. The repository's commits list the changes.

 -- ${CPACK_PACKAGE_CONTACT}  ${date}
")
file(CHMOD ${share}/doc/gpuqd/changelog PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
file(GLOB pages ${share}/man/*/*)
execute_process(COMMAND gzip -9n ${share}/doc/gpuqd/changelog ${pages} COMMAND_ERROR_IS_FATAL ANY)
