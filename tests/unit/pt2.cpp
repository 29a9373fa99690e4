// The parts of a .pt2 file: zip, pickle, stored tensors, stack traces and operator schemas.
#include <doctest/doctest.h>

#include <cstring>

#include "compiler/frontends/aten/schema.h"
#include "compiler/frontends/pt2/file/archive.h"
#include "compiler/frontends/pt2/importer.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::pt2 {
namespace {

using namespace std::string_literals;

std::string sample(std::string_view release) {
  return fmt::format("tests/data/pt2/torch-{}/mlp.pt2", release);
}

TEST_CASE("a stored entry is a slice of the file") {
  const Bytes file = map_file(sample("2.13"));
  Zip zip(file);
  CHECK(zip.folder_with("archive_format") == "mlp/");
  const Bytes entry = zip.read("mlp/archive_format");
  CHECK(entry.view() == "pt2");
  CHECK((entry.data() > file.data() && entry.data() < file.data() + file.size()));
}

TEST_CASE("an archive cut short anywhere is refused") {
  const Bytes file = map_file(sample("2.13"));
  for (size_t size = 2; size < file.size(); size += 97) {
    CAPTURE(size);
    CHECK_THROWS_WITH_AS(Archive(file.slice(0, size)), doctest::Contains("truncated"), UserError);
  }
}

TEST_CASE("every release gives tied weights as one constant, and its sample input") {
  for (const char* release : {"2.6", "2.7", "2.8", "2.9", "2.10", "2.13", "2.14"}) {
    CAPTURE(release);
    const Graph graph =
        import_programs(sample(release), [](const std::string&) {}, {.trusts_unguarded = true}).at(0);
    CHECK(std::ranges::count_if(graph.nodes, &Node::is<prim::Constant>) == 7);
    const auto samples = sample_inputs(sample(release)).value_or(std::vector<DenseTensor>());
    REQUIRE(samples.size() == 1);
    CHECK(samples[0].sizes == std::vector<int64_t>{3, 4});
    CHECK(samples[0].data.size() == 48);
  }
}

TEST_CASE("a pickle's calls are recorded as data") {
  // {"k": (os.system("x"), -2, 1.5)}
  const Pickle pickle(
      "\x80\x02}X\x01\0\0\0kcos\nsystem\nX\x01\0\0\0x\x85R\x8a\x01\xfeG?\xf8\0\0\0\0\0\0\x87s."s);
  CHECK(pickle.root().at(0).text == "k");
  const Pickled& tuple = pickle.root().at(1);
  CHECK(tuple.at(0).is_call_of("os.system"));
  CHECK(tuple.at(1).as_integer() == -2);
  CHECK(tuple.at(2).real == 1.5);
  CHECK_THROWS_WITH_AS(unpickle_tensor(tuple.at(0)), doctest::Contains("made by os.system"), UserError);
}

TEST_CASE("a malformed pickle is refused") {
  for (const std::string& data : {""s, "."s, "N"s, "t."s, "N\x86."s, "h\x01."s, "X\xff\xff\xff\xff."s,
                                  "cno newline"s, "N(0t."s, "\x01"s}) {
    CAPTURE(data);
    CHECK_THROWS_WITH_AS(Pickle{data}, doctest::Contains("damaged"), UserError);
  }
}

TEST_CASE("a strided tensor is gathered in row-major order, from inside its storage only") {
  const Bytes storage("abcdef"s);
  const auto gather = [&](StridedLayout layout) {
    return std::string(dense_bytes({"", DType::u8, std::move(layout)}, storage).view());
  };
  CHECK(gather({{3, 2}, {1, 3}, 0}) == "adbecf");
  CHECK(gather({{2, 1, 2}, {0, 99, 2}, 3}) == "dfdf");
  CHECK(gather({{}, {}, 5}) == "f");
  CHECK(gather({{0, 4}, {4, 1}, 77}).empty());
  const StridedLayout outside[] = {{{7}, {1}, 0},
                                   {{2}, {1}, 5},
                                   {{2}, {-1}, 1},
                                   {{-1}, {1}, 0},
                                   {{2}, {}, 0},
                                   {{3}, {INT64_MAX}, 2},
                                   {{1 << 30, 1 << 30, 16}, {0, 0, 0}, 0},
                                   {{int64_t{1} << 40}, {0}, 0}};
  for (const StridedLayout& layout : outside) CHECK_THROWS_AS(gather(layout), UserError);
}

TEST_CASE("a node's source is the user's innermost frame") {
  const std::pair<std::string, std::string> cases[] = {
      {"", ""},
      {"File \"/a/model.py\", line 3, in forward\n    y = f(x)\n  File \"C:\\b\\parts.py\", line 9, in f\n   "
       " return x + 1",
       "parts.py:9: return x + 1"},
      {"File \"m.py\", line 3, in forward\n    self.fc(x)\n  File \"/v/site-packages/torch/nn/linear.py\", "
       "line 1, in f\n    F.linear(x)",
       "m.py:3: self.fc(x)"},
      {"File \"m.py\", line 4, in f\n    cond(p)\n  File \"<eval_with_key>.2\", line 6, in forward\n    sin "
       "= x.sin()",
       "m.py:4: cond(p)"},
      {"File \"<stdin>\", line 2, in f\n", "<stdin>:2"},
      {"File \"é\x1b[2J.py\", line 1, in f\n    \xff\xc2\x9b", "é?[2J.py:1: ???"},
  };
  for (const auto& c : cases) CHECK(source_line(c.first) == c.second);
}

TEST_CASE("a schema gives names, defaults and aliasing") {
  const auto parameters = aten::schema_parameters(
      "f.x(Tensor(a -> *) self, Tensor(b!) into, int[2] s=1, *, float eps=1, int[] d=[0, -1], str m=\"a\", "
      "Tensor? t=None) -> (Tensor, Tensor)");
  REQUIRE(parameters.size() == 7);
  const auto default_of = [&](size_t i) {
    return parameters[i].default_value.value_or(aten::Value(DType::u8));
  };
  CHECK((parameters[0].is_aliased && !parameters[0].is_written && !parameters[0].default_value));
  CHECK((parameters[1].is_written && parameters[1].name == "into"));
  CHECK(default_of(2).as<std::vector<aten::Value>>()->size() == 2);
  CHECK(default_of(3).as<Expr>()->dtype() == DType::f64);
  CHECK(default_of(4).as<std::vector<aten::Value>>()->back().as<Expr>()->is(-1));
  CHECK(*default_of(5).as<std::string>() == "a");
  CHECK(default_of(6).is_none());
}

TEST_CASE("in-place, copying and out forms are derived from the plain operator") {
  const std::pair<const char*, const char*> written[] = {
      {"add_.Tensor", "self"},     {"relu_.default", "self"}, {"pow_.Scalar", "self"},
      {"__iand__.Tensor", "self"}, {"add.out", "out"},        {"unsqueeze_.default", ""},
      {"permute_copy.default", ""}};
  for (const auto& c : written) {
    CAPTURE(c.first);
    const auto parameters = aten::registry().find(c.first).value_or(aten::Operator()).parameters;
    REQUIRE(!parameters.empty());
    const auto found = std::ranges::find_if(parameters, &aten::Parameter::is_written);
    CHECK((found == parameters.end() ? "" : found->name) == c.second);
  }
  CHECK(!aten::registry().find("no_such_.default"));
}

}  // namespace
}  // namespace ingot::pt2
