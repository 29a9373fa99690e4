// Recognises the calls with which PyTorch rebuilds tensors.
#include "compiler/frontends/pt2/file/torch_file.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

constexpr auto storage_types = std::to_array<std::pair<std::string_view, DType>>({
    {"torch.BoolStorage", DType::boolean},
    {"torch.ByteStorage", DType::u8},
    {"torch.CharStorage", DType::i8},
    {"torch.ShortStorage", DType::i16},
    {"torch.IntStorage", DType::i32},
    {"torch.LongStorage", DType::i64},
    {"torch.HalfStorage", DType::f16},
    {"torch.BFloat16Storage", DType::bf16},
    {"torch.FloatStorage", DType::f32},
    {"torch.DoubleStorage", DType::f64},
    {"torch.ComplexFloatStorage", DType::c64},
    {"torch.ComplexDoubleStorage", DType::c128},
});

// From a storage class, or from a dtype such as "torch.uint16".
DType element_type(std::string_view global) {
  for (const auto& [name, type] : storage_types) {
    if (name == global) return type;
  }
  if (const auto type = dtype_named(global.substr(global.find('.') + 1))) return *type;
  throw UserError("its type, {}, is not supported", global);
}

std::vector<int64_t> integers(const Pickled& tuple) {
  std::vector<int64_t> values;
  values.reserve(tuple.items.size());
  for (const Pickled* item : tuple.items) values.push_back(item->as_integer());
  return values;
}

StoredTensor rebuild(std::string_view function, const Pickled& arguments) {
  const bool names_dtype = function == "torch._utils._rebuild_tensor_v3";
  if (function.ends_with("_fake_tensor") || function.ends_with("_no_storage")) {
    throw UserError("it has no data. Export the model with real weights, not fake or meta tensors");
  }
  if (!names_dtype && function != "torch._utils._rebuild_tensor_v2") {
    throw UserError("it is made by {}, and only plain dense tensors are supported", function);
  }
  const size_t flags = names_dtype ? 7 : 6;
  if (flags < arguments.items.size() && std::ranges::any_of(arguments.at(flags).items, &Pickled::integer)) {
    throw UserError("it is a lazily negated or conjugated view. Call resolve_neg() on it before exporting");
  }
  const Pickled& storage = arguments.at(0);  // ("storage", type, key, device, count)
  return {.storage = storage.argument(2).text,
          .dtype = element_type(names_dtype ? arguments.at(6).text : storage.argument(1).text),
          .layout = {integers(arguments.at(2)), integers(arguments.at(3)), arguments.at(1).as_integer()}};
}

const Pickled& without_parameter(const Pickled& object) {
  const bool is_parameter = object.is_call_of("torch._utils._rebuild_parameter") ||
                            object.is_call_of("torch._utils._rebuild_parameter_with_state");
  return is_parameter ? object.argument(0) : object;
}

}  // namespace

// `torch.save` does not compress, and a second inflation would multiply what the outer archive may hold.
TorchFile::TorchFile(const Bytes& file)
    : zip_(file, file.size()),
      folder_(zip_.folder_with("data.pkl").value_or("")),
      pickle_(zip_.read(folder_ + "data.pkl").view()) {}

std::optional<Wrapper> unpickle_wrapper(const Pickled& object) {
  const Pickled& tensor = without_parameter(object);
  if (!tensor.is_call_of("torch._tensor._rebuild_from_type_v2") ||
      tensor.argument(0).text != "torch._utils._rebuild_wrapper_subclass")
    return std::nullopt;
  return Wrapper{tensor.argument(1).text, &tensor.argument(3)};
}

StoredTensor unpickle_tensor(const Pickled& object) {
  const Pickled& tensor = without_parameter(object);
  if (tensor.kind != Pickled::Kind::call) throw UserError("it is not a tensor");
  if (!tensor.is_call_of("torch._tensor._rebuild_from_type_v2")) {
    return rebuild(tensor.callee->text, *tensor.arguments);
  }
  const std::string& type = tensor.argument(1).text;
  if (type != "torch.Tensor" && type != "torch.nn.parameter.Parameter") {
    throw UserError("it is a {}, a tensor subclass that ingot does not know in this use", type);
  }
  return rebuild(tensor.argument(0).text, tensor.argument(2));
}

}  // namespace ingot::pt2
