# cmake -DGPUQ=... -DGPUQD=... -DVERSION=... -DOUTPUT=DIRECTORY -P generate.cmake
#
# Fills in the man pages from the programs' own help, so that the two cannot disagree.

function(read_help variable)
    execute_process(COMMAND ${ARGN} --help OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# A line of the form "  --flag VALUE   meaning" becomes a tagged paragraph. What follows the flags
# keeps its layout.
function(to_roff variable text)
    string(REPLACE "\\" "\\e" text "\n${text}")
    string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
    string(REPLACE "-" "\\-" text "${text}")
    if(text MATCHES "^(.*print this help\n)\n(.+)$")
        set(text "${CMAKE_MATCH_1}")
        set(details "\n.PP\n.EX\n${CMAKE_MATCH_2}.EE")
    endif()
    string(REGEX REPLACE "\nUsage: ([^\n]*)" "\n.B \\1" text "${text}")
    string(REPLACE "\n\nFlags:" "" text "${text}")
    string(REGEX REPLACE "\n  ([^ \n]+( [^ \n]+)*)  +" "\n.TP\n.B \\1\n" text "${text}")
    string(REGEX REPLACE "\n +(\\\\-[^ \n]+( [^ \n]+)*)  +" "\n.TP\n.B \\1\n" text "${text}")
    string(REGEX REPLACE "\n +" "\n.br\n" text "${text}")
    string(REPLACE "\n\n" "\n.PP\n" text "${text}")
    string(STRIP "${text}" text)
    set(${variable} "${text}${details}" PARENT_SCOPE)
endfunction()

read_help(overview ${GPUQ})
string(REGEX MATCHALL "\n  [a-z]+" verbs "${overview}")
foreach(verb ${verbs})
    string(STRIP ${verb} verb)
    read_help(help ${GPUQ} ${verb})
    to_roff(section "${help}")
    string(APPEND VERBS ".SS ${verb}\n${section}\n")
endforeach()
string(STRIP "${VERBS}" VERBS)

read_help(help ${GPUQD})
string(REGEX MATCH "  --.*" help "${help}")
string(REPLACE "--help, --version" "--help, --version  print it, and exit" help "${help}")
to_roff(OPTIONS "${help}")

foreach(page gpuq.1 gpuqd.8)
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${page}.in ${OUTPUT}/${page} @ONLY)
endforeach()
