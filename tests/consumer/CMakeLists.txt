# A user's project, which tests/python/hosts/test_install.py builds against the tarball.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)
enable_testing()

find_package(ingot 0.1 REQUIRED)
ingot_add_model(mlp SOURCES mlp.pt2 INPUT x.npy EXPECT y.npy TEST_OPTIONS --atol 1e-5)
ingot_add_model(plain SOURCES mlp.pt2)
ingot_add_model(pair SOURCES first=cond.pt2 second=mlp.pt2 OUTPUT models/pair.so OPTIONS --cpu x86-64-v3 NO_TEST)

add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_17)
target_compile_options(host PRIVATE -Wall -Wextra -Werror)
target_link_libraries(host PRIVATE ingot::host)
