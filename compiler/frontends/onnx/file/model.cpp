// The numbers below are those of the fields in onnx.proto.
#include "compiler/frontends/onnx/file/model.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "compiler/support/error.h"

namespace ingot::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

[[noreturn]] void refuse_as_damaged() { throw UserError("the ONNX file is damaged or cut short"); }

class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : number_(reader.tag()), wire_(reader.wire_type()) {
    if (wire_ == Wire::varint) {
      integer_ = reader.get_int64();
    } else if (wire_ == Wire::length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      bytes_ = {reader.data().data(), wire_ == Wire::fixed32 ? 4U : 8U};
      reader.skip();
    }
  }

  bool is(uint32_t number) const { return number_ == number; }
  int64_t integer() const { return wire_ == Wire::varint ? integer_ : (refuse_as_damaged(), 0); }
  std::string_view bytes() const { return wire_ != Wire::varint ? bytes_ : (refuse_as_damaged(), bytes_); }

  // A repeated number comes alone or packed.
  void append_to(std::vector<int64_t>& integers) const {
    if (wire_ == Wire::varint) return integers.push_back(integer_);
    const char* const end = bytes_.data() + bytes_.size();
    for (const char* next = bytes_.data(); next != end;)
      integers.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
  }

  void append_to(std::vector<double>& numbers) const {
    if (bytes().size() % sizeof(float) != 0) refuse_as_damaged();
    for (size_t at = 0; at < bytes_.size(); at += sizeof(float)) {
      float number = 0;
      std::memcpy(&number, &bytes_[at], sizeof number);
      numbers.push_back(number);
    }
  }

 private:
  uint32_t number_;
  Wire wire_;
  int64_t integer_ = 0;
  std::string_view bytes_;
};

void each_field(std::string_view message, const auto& read) {
  protozero::pbf_reader reader(message.data(), message.size());
  while (reader.next()) read(Field(reader));
}

bool is_default(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view name, std::string_view overload) {
  return fmt::format("{}{}{}{}{}", is_default(domain) ? "" : domain, is_default(domain) ? "" : ".", name,
                     overload.empty() ? "" : ":", overload);
}

void read_opset(std::string_view message, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  each_field(message, [&](const Field& field) {
    if (field.is(1)) domain = field.bytes();
    if (field.is(2)) version = field.integer();
  });
  if (!is_default(domain)) return;
  if (version < 1 || version > limits::opset)
    throw UserError("the model has opset {}, and only those up to {} are known", version, limits::opset);
  opset = version;
}

Dimension read_dimension(std::string_view message) {
  Dimension dimension;
  each_field(message, [&](const Field& field) {
    if (field.is(1)) dimension.size = field.integer();
    if (field.is(2)) dimension.name = field.bytes();
  });
  return dimension;
}

class Reader {
 public:
  explicit Reader(Bytes file) : file_(std::move(file)) {}

  Model model() {
    Model model{.file = file_};
    each_field(file_.view(), [&](const Field& field) {
      if (field.is(7)) model.graph = graph(part(field), 0);
      if (field.is(8)) read_opset(part(field), model.opset);
      if (field.is(25)) add_function(part(field), model);
    });
    if (model.graph.outputs.empty()) throw UserError("the ONNX file has no graph with outputs");
    return model;
  }

 private:
  std::string_view part(const Field& field) {
    if (++parts_ > limits::parts) throw UserError("the ONNX file has over {} parts", limits::parts);
    return field.bytes();
  }

  StoredTensor tensor(std::string_view message) {
    StoredTensor tensor;
    std::string floats;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) field.append_to(tensor.sizes);
      if (field.is(2)) tensor.type = field.integer();
      if (field.is(4) || field.is(10)) floats += field.bytes();
      if (field.is(5) || field.is(7) || field.is(11)) field.append_to(tensor.integers);
      if (field.is(8)) tensor.name = field.bytes();
      if (field.is(9)) tensor.bytes = file_.slice(field.bytes().data() - file_.data(), field.bytes().size());
      if (!field.is(13)) return;
      std::string_view key, value;
      each_field(part(field), [&](const Field& half) { (half.is(1) ? key : value) = half.bytes(); });
      tensor.external[key] = value;
    });
    if (!floats.empty()) tensor.bytes = Bytes(std::move(floats));
    return tensor;
  }

  void read_tensor_type(std::string_view message, Declaration& declared) {
    each_field(message, [&](const Field& field) {
      if (field.is(1)) declared.type = field.integer();
      if (!field.is(2)) return;
      auto& shape = declared.shape.emplace();
      each_field(field.bytes(), [&](const Field& size) { shape.push_back(read_dimension(part(size))); });
    });
  }

  Declaration declaration(std::string_view message) {
    Declaration declared;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) declared.name = field.bytes();
      if (!field.is(2)) return;
      each_field(field.bytes(), [&](const Field& kind) {
        if (kind.is(1)) read_tensor_type(kind.bytes(), declared);
        if (!kind.is(1) && !kind.is(6)) declared.is_tensor = false;
      });
    });
    return declared;
  }

  void add_attribute(std::string_view message, Attributes& attributes, int depth) {
    std::string_view name;
    Attribute attribute;
    int64_t kind = 0;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) name = field.bytes();
      if (field.is(2) || field.is(7)) field.append_to(attribute.numbers);
      if (field.is(3) || field.is(8)) field.append_to(attribute.integers);
      if (field.is(4) || field.is(9)) attribute.texts.push_back(part(field));
      if (field.is(5)) attribute.tensor = std::make_shared<StoredTensor>(tensor(part(field)));
      if (field.is(6)) attribute.graph = std::make_shared<Subgraph>(graph(part(field), depth + 1));
      if (field.is(20)) kind = field.integer();
      if (field.is(21)) attribute.reference = field.bytes();
    });
    // Writers of proto3 leave out a zero and an empty text.
    if (kind == 1) attribute.numbers.resize(1);
    if (kind == 2) attribute.integers.resize(1);
    if (kind == 3) attribute.texts.resize(1);
    attributes[name] = std::move(attribute);
  }

  FileNode node(std::string_view message, int depth) {
    FileNode node;
    std::string_view type, overload;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) node.inputs.push_back(part(field));
      if (field.is(2)) node.outputs.push_back(part(field));
      if (field.is(3)) node.name = field.bytes();
      if (field.is(4)) type = field.bytes();
      if (field.is(5)) add_attribute(part(field), node.attributes, depth);
      if (field.is(7)) node.domain = field.bytes();
      if (field.is(8)) overload = field.bytes();
    });
    if (is_default(node.domain)) node.domain = {};
    node.type = qualified(node.domain, type, overload);
    return node;
  }

  Subgraph graph(std::string_view message, int depth) {
    if (depth > limits::depth) throw UserError("subgraphs are nested over {} deep", limits::depth);
    Subgraph graph;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) graph.nodes.push_back(node(part(field), depth));
      if (field.is(5)) graph.initializers.push_back(tensor(part(field)));
      if (field.is(11)) graph.inputs.push_back(declaration(part(field)));
      if (field.is(12)) graph.outputs.push_back(declaration(part(field)));
      if (field.is(15)) throw UserError("sparse initializers are not supported");
    });
    return graph;
  }

  void add_function(std::string_view message, Model& model) {
    Function function;
    std::string_view name, domain, overload;
    each_field(message, [&](const Field& field) {
      if (field.is(1)) name = field.bytes();
      if (field.is(4)) function.body.inputs.push_back({.name = part(field)});
      if (field.is(5)) function.body.outputs.push_back({.name = part(field)});
      if (field.is(7)) function.body.nodes.push_back(node(part(field), 0));
      if (field.is(9)) read_opset(part(field), function.opset);
      if (field.is(10)) domain = field.bytes();
      if (field.is(11)) add_attribute(part(field), function.defaults, 0);
      if (field.is(13)) overload = field.bytes();
    });
    model.functions[qualified(domain, name, overload)] = std::move(function);
  }

  Bytes file_;
  size_t parts_ = 0;
};

}  // namespace

Model read_model(const Bytes& file) try { return Reader(file).model(); } catch (const protozero::exception&) {
  refuse_as_damaged();
}

}  // namespace ingot::onnx
