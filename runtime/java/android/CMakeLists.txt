# Gradle builds the Java binding's native library with this.
cmake_minimum_required(VERSION 3.16)
project(intarsia_jni C)
include(lib/cmake/Intarsia/IntarsiaConfig.cmake)

add_library(intarsia_jni SHARED src/runtime/java/jni.c)
target_link_libraries(intarsia_jni PRIVATE Intarsia::runtime)
# A device with 16 kB pages loads no library that is aligned to less.
target_link_options(intarsia_jni PRIVATE -Wl,-z,max-page-size=16384 -Wl,--gc-sections)
