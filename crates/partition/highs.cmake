# Shortens the build of HiGHS, which is C++. .cargo/config.toml names this file.

# Most of the time goes into headers, so compile several files at once, as HiGHS does on macOS.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_UNITY_BUILD_UNIQUE_ID HIGHS_UNITY_ID)

# Cargo builds it anew for each profile and each choice of packages, in another folder but alike.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_C_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${CMAKE_BINARY_DIR}" "${CCACHE}")
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_C_COMPILER_LAUNCHER})
endif()
