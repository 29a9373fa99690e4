cmake_minimum_required(VERSION 3.22)
project(ingot VERSION 0.1.0 LANGUAGES C CXX)
