# SPDX-License-Identifier: Apache-2.0
# Weight sync. The programs hold the library, so they can make up a job's ranks.
add_library(sync_support STATIC model.c)
target_include_directories(sync_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sync_support PUBLIC test_support gpuwire::static)

list_tests(names test_*.c)
list(TRANSFORM names PREPEND test_ OUTPUT_VARIABLE programs)
foreach(program ${programs} soak)
  add_executable(sync_${program} ${program}.c)
  target_link_libraries(sync_${program} PRIVATE sync_support)
  add_dependencies(sync_${program} fakes)
endforeach()
target_sources(sync_test_files PRIVATE nfs.c)
target_link_options(sync_test_files PRIVATE
  LINKER:--wrap=fstat,--wrap=__fxstat,--wrap=fstatfs,--wrap=syscall)

set(fakes ${PROJECT_BINARY_DIR}/fakes)
foreach(name ${names})
  add_test(NAME sync.${name} COMMAND sync_test_${name})
endforeach()
add_test(NAME sync.soak COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts $<TARGET_FILE:sync_soak> 400)
list(TRANSFORM names PREPEND sync.)
set_tests_properties(${names} sync.soak PROPERTIES LABELS sync SKIP_RETURN_CODE 77
  TIMEOUT 300 ENVIRONMENT "LD_LIBRARY_PATH=${fakes}/cuda:${fakes}/rocm:${fakes}/mlu")
