# SPDX-License-Identifier: Apache-2.0
list_tests(names *_test.c)
foreach(name ${names})
  add_executable(cluster_${name}_test ${name}_test.c)
  target_include_directories(cluster_${name}_test PRIVATE ../cli)
  target_link_libraries(cluster_${name}_test PRIVATE gpuwire_cli PkgConfig::CMOCKA)
  add_test(NAME cluster.${name} COMMAND cluster_${name}_test)
endforeach()

add_executable(ranks ${PROJECT_SOURCE_DIR}/examples/ranks.c)
add_executable(cluster_joiner joiner.c)
add_executable(cluster_waiter waiter.c)
target_link_libraries(cluster_waiter PRIVATE gpuwire::gpuwire)
target_link_libraries(ranks PRIVATE gpuwire::gpuwire)
target_link_libraries(cluster_joiner PRIVATE gpuwire::gpuwire)

# The command, with equal figures for all pairs, and faults that strike at a known moment.
add_executable(cluster_faulty faulty.c ${PROJECT_SOURCE_DIR}/src/tools/cli/main.c)
target_link_libraries(cluster_faulty PRIVATE
  -Wl,--whole-archive gpuwire_cli -Wl,--no-whole-archive
  -Wl,--wrap=gw_put,--wrap=gw_notify,--wrap=gw_device_find,--wrap=probe_measure)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(WARNING "Python 3.10 is missing: the tests that start ranks are left out")
  return()
endif()
list_tests(names test_*.py)
foreach(name ${names})
  add_test(NAME cluster.${name}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py -v)
  set_tests_properties(cluster.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
    ENVIRONMENT "GPUWIRE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
endforeach()
