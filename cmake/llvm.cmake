# Clang, LLD and LLVM as static libraries. Debian's CMake packages would link the shared ones.

find_program(INGOT_LLVM_CONFIG llvm-config-19 REQUIRED)
execute_process(COMMAND ${INGOT_LLVM_CONFIG} --prefix
                OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(
  COMMAND ${INGOT_LLVM_CONFIG} --link-static --libnames x86codegen x86asmparser aarch64codegen
          aarch64asmparser orcjit passes lto option coverage frontenddriver frontendhlsl frontendopenmp windowsdriver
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
target_link_libraries(ingot_llvm INTERFACE ${archives} ${ingot_compression})

# LLD refers to every back end and to Polly, but needs them only for bitcode inputs, which it never gets.
# Pointing those names at a function that is harmless to repeat halves the binary.
file(STRINGS ${llvm_prefix}/include/llvm/Config/Targets.def targets REGEX "^LLVM_TARGET")
list(TRANSFORM targets REPLACE "LLVM_TARGET.(.*).$" "\\1")
list(REMOVE_ITEM targets X86 AArch64)
set(script "PROVIDE(_Z18getPollyPluginInfov = LLVMInitializeX86TargetInfo);\n")
foreach(target ${targets})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND script "PROVIDE(LLVMInitialize${target}${part} = LLVMInitializeX86TargetInfo);\n")
  endforeach()
endforeach()
file(GENERATE OUTPUT left_out.ld CONTENT "${script}")
target_link_libraries(ingot_llvm INTERFACE ${PROJECT_BINARY_DIR}/left_out.ld)
