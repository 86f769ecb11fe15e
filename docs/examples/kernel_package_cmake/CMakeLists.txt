cmake_minimum_required(VERSION 3.18)
project(negate_kernels LANGUAGES CXX)

find_package(ndport 0.2 CONFIG REQUIRED)
ndport_add_library(negate negate.cpp)
install(TARGETS negate DESTINATION negate_kernels)
