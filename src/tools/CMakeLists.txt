# SPDX-License-Identifier: Apache-2.0
# Apart from main, so that tests can link the parts.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/cli/main\\.c$")
if(RDMACM_INCLUDE_DIR AND VERBS_INCLUDE_DIR)
  list(FILTER sources EXCLUDE REGEX "/gpu_rdma/absent\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/gpu_rdma/[a-z_]+\\.c$")
  list(APPEND sources gpu_rdma/absent.c)
endif()
add_library(gpuwire_cli STATIC ${sources})
target_include_directories(gpuwire_cli PUBLIC ..)
target_link_libraries(gpuwire_cli PUBLIC gpuwire::static PkgConfig::JANSSON m rt)

add_executable(gpuwire cli/main.c)
target_link_libraries(gpuwire PRIVATE gpuwire_cli)
set_target_properties(gpuwire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Links that stand in for GrabGPU's and gpu-rdma's commands.
set(links gg)
foreach(vendor cuda rocm cnnl host)
  list(APPEND links ${vendor}_rdma_server ${vendor}_rdma_client)
endforeach()
foreach(link ${links})
  add_custom_command(TARGET gpuwire POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink gpuwire ${PROJECT_BINARY_DIR}/${link})
endforeach()
set(gpuwire_links ${links} PARENT_SCOPE)
