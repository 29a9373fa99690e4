/* Pins the ABI. A line here never changes; a new field adds one. */
#include <ingot.h>

#define PIN(name, condition) typedef char name[(condition) ? 1 : -1]
#define AT(type, field, offset) PIN(type##_##field, offsetof(type, field) == (offset))

PIN(version, INGOT_ABI_VERSION == 1);
PIN(codes, INGOT_DEVICE_CPU == 1 && INGOT_DEVICE_CUDA == 2 && INGOT_TYPE_INT == 0 && INGOT_TYPE_UINT == 1 &&
               INGOT_TYPE_FLOAT == 2 && INGOT_TYPE_BFLOAT == 4 && INGOT_TYPE_BOOL == 6);
PIN(statuses, INGOT_OK == 0 && INGOT_REFUSED == 1 && INGOT_FAILED_MIDWAY == 2 && INGOT_CANCELLED == 3 &&
                  INGOT_OUT_OF_MEMORY == 4 && INGOT_UNSUITABLE_HARDWARE == 5 && INGOT_DEVICE_ERROR == 6);
PIN(tensor_size, sizeof(IngotTensor) == 48);

AT(IngotTensor, data, 0);
AT(IngotTensor, device, 8);
AT(IngotTensor, ndim, 16);
AT(IngotTensor, dtype, 20);
AT(IngotTensor, shape, 24);
AT(IngotTensor, strides, 32);
AT(IngotTensor, byte_offset, 40);

AT(IngotModelOptions, size, 0);
AT(IngotModelOptions, threads, 8);
AT(IngotModelOptions, max_cpu_level, 12);
AT(IngotModelOptions, device_id, 16);
AT(IngotModelOptions, reserved, 20);
AT(IngotModelOptions, allocate, 24);
AT(IngotModelOptions, release, 32);
AT(IngotModelOptions, allocator_user, 40);
AT(IngotModelOptions, parallel_for, 48);
AT(IngotModelOptions, parallel_for_user, 56);
AT(IngotModelOptions, weights_path, 64);
AT(IngotModelOptions, weights, 72);
AT(IngotModelOptions, weight_count, 80);
AT(IngotModelOptions, operators, 88);
AT(IngotModelOptions, operator_count, 96);

/* These come in arrays, so they cannot grow. */
PIN(item_sizes, sizeof(IngotWeight) == 56 && sizeof(IngotOperator) == 24 && sizeof(IngotArgument) == 64);
PIN(argument_kinds, INGOT_ARGUMENT_NONE == 0 && INGOT_ARGUMENT_TENSOR == 1 && INGOT_ARGUMENT_NUMBER == 2 &&
                        INGOT_ARGUMENT_TEXT == 3 && INGOT_ARGUMENT_LIST == 4);
AT(IngotWeight, tensor, 8);
AT(IngotOperator, run, 8);
AT(IngotOperator, user, 16);
AT(IngotArgument, kind, 8);
AT(IngotArgument, item_count, 12);
AT(IngotArgument, tensor, 16);

AT(IngotOperatorCall, arguments, 8);
AT(IngotOperatorCall, outputs, 16);
AT(IngotOperatorCall, argument_count, 24);
AT(IngotOperatorCall, output_count, 28);
AT(IngotOperatorCall, message, 32);
AT(IngotOperatorCall, message_capacity, 40);
AT(IngotOperatorCall, stream, 48);

AT(IngotContextOptions, size, 0);
AT(IngotContextOptions, memory_limit, 8);
AT(IngotContextOptions, defer_checks, 16);

AT(IngotStepRecord, size, 0);
AT(IngotStepRecord, step, 8);
AT(IngotStepRecord, begin_ns, 16);
AT(IngotStepRecord, end_ns, 24);
AT(IngotStepRecord, flops, 32);
AT(IngotStepRecord, bytes, 40);

AT(IngotCall, size, 0);
AT(IngotCall, entry, 8);
AT(IngotCall, input_count, 12);
AT(IngotCall, inputs, 16);
AT(IngotCall, state, 24);
AT(IngotCall, outputs, 32);
AT(IngotCall, output_count, 40);
AT(IngotCall, reserved, 44);
AT(IngotCall, allocate_output, 48);
AT(IngotCall, allocate_output_user, 56);
AT(IngotCall, cancel, 64);
AT(IngotCall, on_step, 72);
AT(IngotCall, on_step_user, 80);

AT(IngotApi, size, 0);
AT(IngotApi, signature, 8);
AT(IngotApi, find_entry, 16);
AT(IngotApi, input_count, 24);
AT(IngotApi, output_count, 32);
AT(IngotApi, model_create, 40);
AT(IngotApi, model_destroy, 48);
AT(IngotApi, model_target, 56);
AT(IngotApi, model_threads, 64);
AT(IngotApi, context_create, 72);
AT(IngotApi, context_destroy, 80);
AT(IngotApi, context_set_stream, 88);
AT(IngotApi, context_message, 96);
AT(IngotApi, context_has_written, 104);
AT(IngotApi, call, 112);
AT(IngotApi, describe_outputs, 120);
AT(IngotApi, state_create, 128);
AT(IngotApi, state_destroy, 136);
AT(IngotApi, state_reset, 144);
AT(IngotApi, state_copy, 152);
AT(IngotApi, state_read, 160);
AT(IngotApi, state_write, 168);
AT(IngotApi, context_wait, 176);
AT(IngotApi, context_set_cancel_check, 184);
AT(IngotApi, context_workspace_bytes, 192);
AT(IngotApi, context_release_workspace, 200);
AT(IngotApi, call_batch, 208);
