# cmake -DGPUQ=... -DGPUQD=... -DVERSION=... -DOUTPUT=DIRECTORY -P generate.cmake
#
# Fills in the man pages from the programs' own help, so that the two cannot disagree.

cmake_minimum_required(VERSION 3.22)

function(read_help variable)
    execute_process(COMMAND ${ARGN} --help OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# A line of the form "  --flag VALUE   meaning" becomes a tagged paragraph.
function(to_roff variable text)
    string(REPLACE "\\" "\\e" text "\n${text}")
    string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
    string(REPLACE "-" "\\-" text "${text}")
    string(REGEX REPLACE "\nUsage: ([^\n]*)" "\n.B \\1" text "${text}")
    string(REGEX REPLACE "\n   or: ([^\n]*)" "\n.br\n.B \\1" text "${text}")
    string(REPLACE "\n\nFlags:" "" text "${text}")
    string(REGEX REPLACE "\n  ([^ \n]+)\n +" "\n  \\1   " text "${text}") # a tag on its own line
    string(REGEX REPLACE "(\n  [^\n]*)\n([A-Z])" "\\1\n\n\\2" text "${text}") # the end of a list
    string(REGEX REPLACE "\n  ([^ \n]+(  ?[^ \n]+)*)   +" "\n.TP\n.B \\1\n" text "${text}")
    string(REGEX REPLACE "\n  ([^ \n]+( [^ \n]+)*)  " "\n.TP\n.B \\1\n" text "${text}")
    string(REGEX REPLACE "\n +" "\n.br\n" text "${text}")
    string(REPLACE "\n\n" "\n.PP\n" text "${text}")
    string(STRIP "${text}" text)
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# Takes out of a verb's help the flags that `shown` has.
function(drop_flags variable shown)
    string(REGEX MATCHALL "\n  -[^ ]+" flags "${shown}")
    set(text "${${variable}}")
    foreach(flag ${flags})
        string(REGEX REPLACE "${flag} [^\n]*" "" text "${text}")
    endforeach()
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# Each thing is said once: `resume` has only the flags that every verb has, and the verbs that are
# given a launch share their flags and ARGs with `run`.
read_help(common ${GPUQ} resume)
string(REGEX MATCH "\n  -.*" common "${common}")
to_roff(COMMON "${common}")
read_help(run ${GPUQ} run)
string(REGEX MATCH "Each ARG.*" arguments "${run}")

read_help(overview ${GPUQ})
string(REGEX MATCHALL "\n  [a-z]+" verbs "${overview}")
foreach(verb ${verbs})
    string(STRIP ${verb} verb)
    read_help(help ${GPUQ} ${verb})
    drop_flags(help "${common}")
    if(NOT verb STREQUAL "run" AND help MATCHES "Each ARG")
        set(but "")
        string(REGEX MATCHALL "\n  --[^ ]+" flags "${run}")
        foreach(flag ${flags})
            if(NOT "${help}${common}" MATCHES "${flag} ")
                string(STRIP ${flag} flag)
                list(APPEND but ${flag})
            endif()
        endforeach()
        list(JOIN but ", " but)
        if(but)
            set(but ", except ${but}")
        endif()
        drop_flags(help "${run}")
        string(REPLACE "${arguments}" "It also takes the ARGs and flags of run${but}.\n" help "${help}")
    endif()
    to_roff(section "${help}")
    string(APPEND VERBS ".SS ${verb}\n${section}\n")
endforeach()
string(STRIP "${VERBS}" VERBS)

read_help(help ${GPUQD})
string(REGEX MATCH "  --.*" help "${help}")
to_roff(OPTIONS "${help}")

foreach(page gpuq.1 gpuqd.8)
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${page}.in ${OUTPUT}/${page} @ONLY)
endforeach()
