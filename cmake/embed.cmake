# kerf_embed(TARGET SYMBOL GLOB...) compiles the matching files into TARGET as `const kerf_embedded SYMBOL[]`
# (src/base/embedded.h), named by their paths in the project and ended by an entry whose name is NULL.
if(CMAKE_SCRIPT_MODE_FILE)
  set(texts "")
  set(entries "")
  set(index 0)
  foreach(name ${FILES})
    file(READ ${ROOT}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
    string(APPEND texts "static const unsigned char text${index}[] = {${bytes}0};\n")
    string(APPEND entries "    {\"${name}\", (const char *)text${index}, sizeof text${index} - 1},\n")
    math(EXPR index "${index} + 1")
  endforeach()
  file(WRITE ${OUTPUT}
       "#include \"${ROOT}/src/base/embedded.h\"\n${texts}const kerf_embedded ${SYMBOL}[] = {\n${entries}    {0}};\n")
  return()
endif()

function(kerf_embed target symbol)
  set(root ${PROJECT_SOURCE_DIR})
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE globs)
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${root} ${globs})
  list(TRANSFORM names PREPEND ${root}/ OUTPUT_VARIABLE paths)
  set(output ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${root} "-DFILES=${names}" -DSYMBOL=${symbol} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${paths} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
