# SPDX-License-Identifier: Apache-2.0
# The Python package: in <build>/python for the tests, and as the component `python` for a wheel.
if(SKBUILD)
  set(needed REQUIRED)
elseif(NOT GPUWIRE_TESTS OR CMAKE_TOOLCHAIN_FILE OR CMAKE_CROSSCOMPILING
       OR CMAKE_VERSION VERSION_LESS 3.18)
  return()
endif()

set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE BOTH)
find_package(Python 3.9 ${needed} COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(WARNING "Python's headers are missing, so its package is left out: install python3-dev")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/gpuwire)
file(GLOB sources CONFIGURE_DEPENDS native/*.c ../src/tools/checkpoint/*.c)
add_library(gpuwire_python MODULE ${sources} ../src/base/array.c ../src/base/text.c)
target_include_directories(gpuwire_python PRIVATE ../src)
target_link_libraries(gpuwire_python PRIVATE ${CMAKE_DL_LIBS})
if(GPUWIRE_BUNDLED_JANSSON)
  target_link_libraries(gpuwire_python PRIVATE ${GPUWIRE_BUNDLED_JANSSON})
else()
  target_link_libraries(gpuwire_python PRIVATE PkgConfig::JANSSON)
endif()
target_include_directories(gpuwire_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
if(CMAKE_SYSROOT)
  # Debian's pyconfig.h includes another from beside its folder.
  list(GET Python_INCLUDE_DIRS 0 headers)
  target_compile_options(gpuwire_python PRIVATE -idirafter${headers}/..)
endif()
# A free-threaded Python has no stable ABI, so there the module serves that one release.
execute_process(COMMAND ${Python_EXECUTABLE} -c "from sysconfig import get_config_var as get
print(get('EXT_SUFFIX') if get('Py_GIL_DISABLED') else '', end='')" OUTPUT_VARIABLE suffix)
if(NOT suffix)
  set(suffix .abi3.so)
  target_compile_definitions(gpuwire_python PRIVATE Py_LIMITED_API=0x03090000)
endif()
target_link_libraries(gpuwire_python PRIVATE gpuwire_shared Threads::Threads)
# An RPATH, unlike a RUNPATH, wins over another libgpuwire on LD_LIBRARY_PATH.
target_link_options(gpuwire_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(gpuwire_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX ${suffix}
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
add_dependencies(gpuwire_python gpuwire)

file(MAKE_DIRECTORY ${package}/bin ${package}/lib)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gpuwire gpuwire/*.py*
  gpuwire/py.typed gpuwire/integrations)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gpuwire/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_gpuwire_command.py ${package}/../_gpuwire_command.py
  SYMBOLIC)
file(CREATE_LINK ../../../gpuwire ${package}/bin/gpuwire SYMBOLIC)
file(CREATE_LINK ../../../libgpuwire.so.0 ${package}/lib/libgpuwire.so.0 SYMBOLIC)

if(SKBUILD)
  set(for_wheel COMPONENT python EXCLUDE_FROM_ALL)
  # A wheel holds no links, so the file itself has the name that is loaded.
  set_target_properties(gpuwire_shared PROPERTIES VERSION 0)
  install(TARGETS gpuwire_python LIBRARY DESTINATION gpuwire ${for_wheel})
  install(TARGETS gpuwire_shared LIBRARY DESTINATION gpuwire/lib ${for_wheel} NAMELINK_SKIP)
  install(TARGETS gpuwire RUNTIME DESTINATION gpuwire/bin ${for_wheel})
  install(FILES _gpuwire_command.py DESTINATION . ${for_wheel})
  install(FILES ../include/gpuwire.h DESTINATION gpuwire/include ${for_wheel})
  if(GPUWIRE_BUNDLED_LICENCES)
    install(FILES ${GPUWIRE_BUNDLED_JANSSON} DESTINATION gpuwire/lib ${for_wheel})
    install(DIRECTORY ${GPUWIRE_BUNDLED_LICENCES}/ DESTINATION gpuwire/licences ${for_wheel})
  endif()
endif()
