# Clang, LLD and LLVM as static libraries. Debian's CMake packages would link the shared ones.

find_program(INGOT_LLVM_CONFIG llvm-config-19 REQUIRED)
execute_process(COMMAND ${INGOT_LLVM_CONFIG} --prefix
                OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND ${INGOT_LLVM_CONFIG} --link-static --libnames x86codegen x86asmparser orcjit passes lto option
          coverage frontenddriver frontendhlsl frontendopenmp windowsdriver interfacestub
  OUTPUT_VARIABLE archives OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(archives)
list(FILTER archives EXCLUDE REGEX Polly)

foreach(part CodeGen Frontend Driver Parse Serialization Sema Analysis ASTMatchers AST Edit Lex APINotes
             Support Basic)
  list(APPEND archives libclang${part}.a)
endforeach()
list(APPEND archives liblldELF.a liblldCommon.a)
list(TRANSFORM archives PREPEND ${llvm_prefix}/lib/)

add_library(ingot_llvm INTERFACE)
target_include_directories(ingot_llvm SYSTEM INTERFACE ${llvm_prefix}/include)
target_link_libraries(ingot_llvm INTERFACE ${archives} z zstd)
