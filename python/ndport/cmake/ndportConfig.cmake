# find_package(ndport CONFIG) gives:
#   ndport::headers                      a target with the headers; there is nothing to link
#   ndport_add_library(NAME SOURCES...)  a kernel library, libNAME.so, for ndport.load_library

if(NOT TARGET ndport::headers)
  get_filename_component(_ndport_include "${CMAKE_CURRENT_LIST_DIR}/../csrc/include" ABSOLUTE)
  if(NOT EXISTS "${_ndport_include}")
    # In a checkout, csrc is beside the python folder.
    get_filename_component(_ndport_include "${CMAKE_CURRENT_LIST_DIR}/../../../csrc/include" ABSOLUTE)
  endif()
  add_library(ndport::headers INTERFACE IMPORTED)
  set_target_properties(ndport::headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_ndport_include}")
  unset(_ndport_include)
endif()

function(ndport_add_library name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ndport::headers m)
  set_target_properties(${name} PROPERTIES PREFIX lib SUFFIX .so VISIBILITY_INLINES_HIDDEN ON)
  foreach(language C CXX CUDA)
    set_target_properties(${name} PROPERTIES ${language}_VISIBILITY_PRESET hidden)
  endforeach()
  # Asking for the standard of a language that the project has not enabled is an error.
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  foreach(language ${languages})
    if(language STREQUAL "C")
      target_compile_features(${name} PRIVATE c_std_11)
    elseif(language STREQUAL "CXX")
      target_compile_features(${name} PRIVATE cxx_std_17)
    elseif(language STREQUAL "CUDA")
      target_compile_features(${name} PRIVATE cuda_std_17)
    endif()
  endforeach()
endfunction()
